//! One direction of a connection. Frames arrive in order and at any time, or else it ends.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use minicbor::{Decode, Encode};
use perdure_core::codec;

#[derive(Clone, Default)]
pub struct Pipe(Rc<RefCell<Frames>>);

#[derive(Default)]
struct Frames {
    /// Each with the time at which it arrives.
    queue: VecDeque<(Duration, Frame)>,
    is_closed: bool,
}

pub enum Frame {
    Items(Vec<u8>),
    /// The reader gives the connection up.
    End,
}

impl Pipe {
    fn push(&self, frame: Frame, due: Duration) {
        let frames = &mut *self.0.borrow_mut();
        if !frames.is_closed {
            frames.queue.push_back((due, frame));
        }
    }

    pub fn send(&self, items: impl IntoIterator<Item = impl Encode<()>>, due: Duration) {
        let mut bytes = Vec::new();
        items.into_iter().for_each(|item| codec::append(&mut bytes, &item));
        if !bytes.is_empty() {
            self.push(Frame::Items(bytes), due);
        }
    }

    /// The reader gives up, and the writer does not know.
    pub fn lapse(&self, due: Duration) {
        self.push(Frame::End, due);
    }

    pub fn close(&self, due: Duration) {
        self.lapse(due);
        self.0.borrow_mut().is_closed = true;
    }

    /// Loses the last of what is on its way.
    pub fn cut(&self, random: &mut Rng, due: Duration) {
        let Frames { queue, is_closed } = &mut *self.0.borrow_mut();
        if !std::mem::replace(is_closed, true) {
            queue.truncate(random.usize(..=queue.len()));
            queue.push_back((due, Frame::End));
        }
    }

    /// Whether nothing more will come out of it.
    pub fn is_spent(&self) -> bool {
        self.0.borrow().is_closed && self.due().is_none()
    }

    pub fn due(&self) -> Option<Duration> {
        self.0.borrow().queue.front().map(|(due, _)| *due)
    }

    pub fn receive(&self, now: Duration) -> Option<Frame> {
        self.due().filter(|due| *due <= now)?;
        self.0.borrow_mut().queue.pop_front().map(|(_, frame)| frame)
    }
}

pub fn items<T: for<'a> Decode<'a, ()>>(frame: &[u8]) -> Vec<T> {
    codec::sequence(frame).map(|item| item.expect("what was sent can be read")).collect()
}

#[derive(Clone, Default)]
pub struct Connection {
    pub orders: Pipe,
    /// Its first frame is the introduction.
    pub reports: Pipe,
}
