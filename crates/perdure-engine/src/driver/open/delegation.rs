//! Hands work to the other kind of worker in its group.

use perdure_core::{ANY_VERSION, Call, Event, Key, PromiseRef, event};

use crate::crossing;
use crate::driver::Driver;

impl Driver {
    pub(super) fn delegate_task(&mut self, key: Key) {
        let craft = self.native_craft(&key);
        let run = &self.partitions.get(&key).expect("it is in memory").run;
        let caller = PromiseRef { run: key, incarnation: run.incarnation, call: 0 };
        if let Some((craft, group)) = craft.filter(|_| run.can_delegate()) {
            let call = crossing::native_call(&caller, run, craft, group);
            self.delegate(caller.run, call);
        } else {
            self.queue_if_resting(&caller.run);
        }
    }

    /// Gives a run that no native worker can begin to its group's outlets, and returns whether there are any.
    pub(in crate::driver) fn delegate_run(&mut self, key: &Key) -> bool {
        let run = &self.partitions.0[self.partition_of(key)].runs[key].run;
        // Only a call by name can mean foreign code, and that takes no signals. What has crossed once waits
        // on this side, or it could go back and forth.
        let may_cross = run.can_delegate()
            && run.version() == ANY_VERSION
            && run.extra.as_ref().is_none_or(|extra| extra.mail.count == 0)
            && run.parent.as_ref().is_none_or(|parent| !parent.run.is_rooted());
        let Some(group) =
            run.options().group.clone().filter(|group| may_cross && self.has_outlet(key, group))
        else {
            return false;
        };
        let caller = PromiseRef { run: key.clone(), incarnation: run.incarnation, call: 0 };
        let call = crossing::task_call(&caller, run, group);
        self.delegate(caller.run, call);
        true
    }

    fn delegate(&mut self, run: Key, call: Call) {
        let delegated = event::Delegated { run, time: self.now.wall, call: Box::new(call) };
        self.submit(self.partition_of(&delegated.run), Event::Delegated(delegated));
    }
}
