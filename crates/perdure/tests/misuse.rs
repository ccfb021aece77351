//! The compiler's messages for wrong uses of the attributes.

#[test]
fn each_misuse_is_explained() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
