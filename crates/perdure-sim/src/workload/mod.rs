//! Random programs, the durable code that runs them, and the world that their steps touch.

mod durable;
mod outside;
mod program;

pub use self::durable::{GLITCH, host, set_broken};
pub use self::outside::Outside;
pub use self::program::{Finish, Node, Place, Program, Step, Trace};
