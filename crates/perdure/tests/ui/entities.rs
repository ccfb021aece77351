#![allow(unused)]
use perdure::{Context, Engine, EntityContext};

#[perdure::entity]
struct OnTheStruct; //~ goes on the struct's `impl` block

struct Account;

#[perdure::entity]
impl Clone for Account { //~ a plain `impl` block
    fn clone(&self) -> Self {
        Self
    }
}

#[perdure::entity(version = 2)] //~ the options of `#[perdure::entity]` are: name
impl Account {}

#[perdure::entity(name = "bank/account")] //~ a slash
impl Account {}

#[perdure::entity]
impl Account {
    async fn waits(&mut self) {} //~ cannot be `async`
}

#[perdure::entity]
impl Account {
    fn generic<T>(&mut self, value: T) {} //~ cannot be generic
}

#[perdure::entity]
impl Account {
    fn consumes(self) {} //~ takes `&self` or `&mut self`
}

#[perdure::entity]
impl Account {
    fn wrong_context(&mut self, cx: Context) {} //~ `cx: &mut EntityContext`
}

#[perdure::entity]
impl Account {
    fn borrowed_context(&mut self, cx: &Context) {} //~ `cx: &mut EntityContext`
}

#[perdure::entity]
impl Account {
    fn late_context(&mut self, cents: u64, cx: &mut EntityContext) {} //~ must be the first parameter
}

#[perdure::entity]
impl Account {
    fn borrows(&mut self, owner: &str) {} //~ must be owned
}

#[perdure::entity]
impl Account {
    fn lends(&self) -> &str { //~ a result is stored
        ""
    }
}

struct Underived;

#[perdure::entity]
impl Underived {} //~ `Underived: Default`

fn main() {
    let _ = Engine::builder().entity::<String>(); //~ is not a Perdure entity
}
