//! Random programs, the durable code that runs them, and the world that their steps touch.

mod durable;
mod entities;
mod listener;
mod outside;
mod plan;
mod program;
mod shares;

pub use self::durable::{GLITCH, GROUP, PROMISE, set_broken};
pub use self::entities::{Account, Diary, Tally};
pub use self::listener::{LISTENER, NUMBERS};
pub use self::outside::Outside;
pub use self::plan::{POLYGLOT, Plan, Role};
pub use self::program::{Finish, Manner, Node, Place, Program, Step, Trace};
pub use self::shares::{PERMITS, Share, host};
