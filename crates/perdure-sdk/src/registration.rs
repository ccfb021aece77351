//! What the builders of an engine and of a worker collect.

use std::sync::Arc;

use perdure_core::Payload;
use perdure_engine::StepResult;

use crate::Limit;
use crate::definition::Item;
use crate::entity::EntityType;
use crate::step::States;

pub(crate) type Replacement = Arc<dyn Fn(&Payload) -> StepResult + Send + Sync>;

#[derive(Default)]
pub(crate) struct Registrations {
    pub items: Vec<&'static Item>,
    pub entities: Vec<EntityType>,
    pub limits: Vec<(&'static Item, Limit)>,
    pub replacements: Vec<(&'static Item, Replacement)>,
    pub states: States,
}

/// For a builder with the field `code`.
macro_rules! registration_methods {
    () => {
        /// Adds a function or a step.
        pub fn register<K>(mut self, item: impl $crate::Callable<K>) -> Self {
            self.code.items.push(item.item());
            self
        }

        /// Adds a type of entity.
        pub fn entity<E: $crate::Entity>(mut self) -> Self {
            self.code.entities.push($crate::entity::EntityType::of::<E>());
            self
        }

        /// Limits a function or a step, in place of what its attribute says. Work that already
        /// waits for a limit gets the new one.
        pub fn limit<K>(mut self, item: impl $crate::Callable<K>, limit: $crate::Limit) -> Self {
            self.code.limits.push((item.item(), limit));
            self
        }

        /// Runs `code` in place of a step's body, for a [test](crate::testing).
        pub fn replace<S>(
            mut self,
            step: S,
            code: impl Fn(S::Input) -> $crate::Result<S::Output> + Send + Sync + 'static,
        ) -> Self
        where
            S: $crate::Callable<$crate::definition::IsStep>,
            S::Input: serde::de::DeserializeOwned,
            S::Output: serde::Serialize,
        {
            let item = step.item();
            let replacement = move |input: &_| $crate::step::run_plainly(item, input, &code);
            self.code.replacements.push((item, std::sync::Arc::new(replacement)));
            self
        }

        /// Shares a value, such as a database pool, with every step. There is one of each type.
        pub fn state<T: std::any::Any + Send + Sync>(mut self, state: T) -> Self {
            self.code.states.insert(std::any::TypeId::of::<T>(), Box::new(state));
            self
        }
    };
}

pub(crate) use registration_methods;
