//! A plain interpreter, with no engine: could an uninterrupted run have given this trace?

use crate::workload::{Finish, Manner, Node, Outside, Place, Program, Trace};

pub(super) struct Interpreter<'a> {
    pub outside: &'a Outside,
    pub is_clock_true: bool,
}

impl Interpreter<'_> {
    pub fn allows_finish(&self, program: Program, finish: &Finish) -> bool {
        self.allows(&program.tree(), finish.start, &finish.trace)
    }

    fn allows(&self, node: &Node, mut place: Place, trace: &Trace) -> bool {
        match (node, trace) {
            (Node::Step(step) | Node::Limited(step), _) => {
                let limit = step.max_attempts.filter(|_| step.manner != Manner::Stalling);
                match (limit.filter(|limit| *limit <= step.failures), trace) {
                    (_, Trace::Error(error)) if error.contains("unknown") => {
                        step.manner == Manner::AtMostOnce
                    }
                    (Some(last), _) => *trace == Trace::Error(format!("attempt {last}")),
                    (None, _) if step.is_declined => *trace == Trace::Error("declined".into()),
                    (None, Trace::Value(token)) => self.outside.origin(*token) == Some(place),
                    _ => false,
                }
            }
            (Node::Sleep(millis), Trace::Value(slept)) => slept >= millis || !self.is_clock_true,
            (Node::Forgotten(_) | Node::Random | Node::Glitch, Trace::Value(_)) => true,
            (
                Node::Transfer(..)
                | Node::Promise(_)
                | Node::Detached(_)
                | Node::Post
                | Node::Timeout(_),
                Trace::Value(_),
            ) => true,
            (Node::Diary(sent), Trace::Value(found)) => u64::from(*sent) == *found,
            (
                Node::Sequence(nodes) | Node::Rounds(nodes) | Node::Join(nodes),
                Trace::All(traces),
            ) => {
                nodes.len() == traces.len()
                    && nodes.iter().zip(traces).enumerate().all(|(at, (inner, trace))| {
                        let own = place.branch(at);
                        if !matches!(node, Node::Join(_)) {
                            place = place.after(trace);
                        }
                        self.allows(inner, own, trace)
                    })
            }
            (Node::Race(nodes), Trace::Won(at, trace)) => {
                self.allows(&nodes[*at], place.branch(*at), trace)
            }
            (Node::Child { body, .. }, _) => self.allows(body, place.branch(0), trace),
            (Node::Shared(program), Trace::Shared(finish)) => self.allows_finish(*program, finish),
            (Node::Shared(_), Trace::Error(error)) => was_stopped(error),
            _ => false,
        }
    }
}

pub(super) fn was_stopped(error: &str) -> bool {
    error.contains("cancelled") || error.contains("terminated")
}
