//! Holds answers against the document. It is stricter than JSON Schema: a field that is not described
//! is an error, and so is a keyword that it does not know.

use serde_json::{Value, json};

use crate::site::{Reply, Site};

pub struct Document(pub Value);

pub struct Operation<'a> {
    pub method: String,
    pub path: &'a str,
    pub id: &'a str,
    pub description: &'a Value,
}

impl Operation<'_> {
    /// The path, with each parameter given by its name.
    pub fn path_with(&self, mut value: impl FnMut(&str) -> String) -> String {
        let fill = |part: &str| match part.strip_prefix('{') {
            Some(name) => value(name.trim_end_matches('}')),
            None => part.into(),
        };
        self.path.split('/').map(fill).collect::<Vec<_>>().join("/")
    }

    fn is_at(&self, path: &str) -> bool {
        let [own, given] = [self.path, path].map(|path| path.split('/').collect::<Vec<_>>());
        own.len() == given.len()
            && own.iter().zip(given).all(|(own, given)| own.starts_with('{') || *own == given)
    }
}

impl Document {
    pub fn operations(&self) -> impl Iterator<Item = Operation<'_>> {
        self.0["paths"].as_object().unwrap().iter().flat_map(|(path, methods)| {
            methods.as_object().unwrap().iter().map(move |(method, description)| {
                let id = description["operationId"].as_str().unwrap();
                Operation { method: method.to_uppercase(), path, id, description }
            })
        })
    }

    /// Returns the operation's id, if the request was for one.
    pub fn check(&self, method: &str, path: &str, reply: &Reply) -> Option<String> {
        let path = path.split('?').next()?;
        let operation =
            self.operations().find(|found| found.method == method && found.is_at(path))?;
        let key = if reply.status < 400 { reply.status.to_string() } else { "default".into() };
        let described = &operation.description["responses"][key];
        assert!(described.is_object(), "{} does not describe {reply:?}", operation.id);
        match reply.headers.get("content-type") {
            None => {
                assert!(described["content"].is_null() && reply.body == "", "{path}: {reply:?}")
            }
            Some(kind) => {
                let kind = kind.to_str().unwrap().split(';').next()?;
                let schema = &described["content"][kind]["schema"];
                assert!(self.fits(&reply.body, schema), "{path}: {reply:?} is no {schema}");
            }
        }
        Some(operation.id.into())
    }

    fn target(&self, reference: &Value) -> &Value {
        let reference = reference.as_str().unwrap();
        self.0.pointer(&reference[1..]).unwrap_or_else(|| panic!("{reference} leads nowhere"))
    }

    fn fits(&self, value: &Value, schema: &Value) -> bool {
        let list = |rule: &Value| rule.as_array().cloned().unwrap_or_else(|| vec![rule.clone()]);
        let rules = schema.as_object().unwrap_or_else(|| panic!("{value} is not described"));
        rules.iter().all(|(keyword, rule)| match keyword.as_str() {
            "$ref" => self.fits(value, self.target(rule)),
            "oneOf" => list(rule).iter().filter(|schema| self.fits(value, schema)).count() == 1,
            "enum" => list(rule).contains(value),
            "type" => list(rule).contains(&type_of(value).into()),
            "minimum" => value.as_f64().is_none_or(|number| Some(number) >= rule.as_f64()),
            "items" => value.as_array().into_iter().flatten().all(|item| self.fits(item, rule)),
            "required" => list(rule).iter().all(|name| value.get(name.as_str().unwrap()).is_some()),
            "properties" => (value.as_object().into_iter().flatten())
                .all(|(name, field)| self.fits(field, &rule[name])),
            "format" if rule == "date-time" => {
                value.as_str().is_none_or(|time| time.parse::<jiff::Timestamp>().is_ok())
            }
            "format" | "description" | "additionalProperties" => true,
            unknown => panic!("the keyword {unknown} is not checked"),
        })
    }

    fn follow_references(&self, within: &Value) {
        within.get("$ref").map(|reference| self.target(reference));
        let fields = within.as_object().into_iter().flat_map(|fields| fields.values());
        fields
            .chain(within.as_array().into_iter().flatten())
            .for_each(|inner| self.follow_references(inner));
    }
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

#[tokio::test]
async fn the_document_is_whole() {
    let document = Site::new().await.document;
    document.follow_references(&document.0);
    for operation in document.operations() {
        let Operation { id, description, .. } = operation;
        assert!(description["summary"].is_string(), "{id}");
        assert_eq!(document.operations().filter(|other| other.id == id).count(), 1, "{id}");
        operation.path_with(|name| {
            let mut parameters = description["parameters"].as_array().unwrap().iter();
            assert!(parameters.any(|given| given["name"] == name && given["in"] == "path"), "{id}");
            String::new()
        });
    }
}

#[tokio::test]
async fn the_check_tells_a_misfit() {
    let document = Site::new().await.document;
    let fits = |value| document.fits(&value, &json!({ "$ref": "#/components/schemas/Outcome" }));
    assert!(fits(json!({ "id": "a", "stage": "failed" })));
    assert!(
        ![json!({}), json!({ "id": 1 }), json!({ "id": "a", "stage": "x" })].into_iter().any(fits)
    );
}
