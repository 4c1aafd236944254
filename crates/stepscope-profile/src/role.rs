//! Roles: the part of a training step that a range performs.
//!
//! No input format has a field for one, so a role is derived from the range's name, here and nowhere else. A name is
//! split into *words* at every character that is not a letter, and case is ignored.

use stepscope_format::NodeKind;
use stepscope_model::NodeId;

use crate::Process;

/// The prefix of the operators in which PyTorch runs the nodes of a backward pass.
pub(crate) const ENGINE_OPERATOR_PREFIX: &str = "autograd::engine::evaluate_function";

/// The part of a training step that a range performs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    /// Getting the next batch.
    Loading,
    /// The forward pass.
    Forward,
    /// The backward pass.
    Backward,
    /// The update of the parameters.
    Optimizer,
}

/// Each role, with the sequences of consecutive words that indicate it. The first match applies.
#[rustfmt::skip]
const ROLE_PHRASES: [(Role, &[&[&str]]); 4] = [
    (Role::Backward, &[&["backward"], &["bwd"], &["autograd", "engine"]]),
    (Role::Forward, &[&["forward"], &["fwd"]]),
    (Role::Optimizer, &[&["optimizer"], &["optim"], &["model", "update"]]),
    (Role::Loading, &[
        &["data", "load"], &["data", "loading"], &["data", "loader"], &["dataloader"], &["next", "batch"],
        &["get", "batch"], &["load", "batch"], &["iteratorgetnext"],
    ]),
];

impl Role {
    /// Returns the role of a range called `name`, if its words indicate one.
    pub(crate) fn from_name(name: &str) -> Option<Self> {
        let words: Vec<_> = name.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty()).collect();
        let has_phrase = |phrase: &&[&str]| {
            let is_phrase = |window: &[&str]| window.iter().zip(*phrase).all(|(a, b)| a.eq_ignore_ascii_case(b));
            words.windows(phrase.len()).any(is_phrase)
        };
        ROLE_PHRASES.iter().find(|(_, phrases)| phrases.iter().any(has_phrase)).map(|&(role, _)| role)
    }

    /// Returns whether the next step depends on its result, so that it cannot be moved out of the step.
    pub fn is_model_computation(self) -> bool {
        self != Self::Loading
    }
}

impl Process {
    /// Returns the role of the node `id` itself. Steps, marks and counters have none.
    pub fn get_role(&self, id: NodeId) -> Option<Role> {
        let node = self.node(id);
        matches!(node.kind, NodeKind::Range | NodeKind::Operator).then(|| Role::from_name(&node.name))?
    }

    /// Returns the role of the innermost of `id` and its ancestors that has one.
    pub fn find_enclosing_role(&self, id: NodeId) -> Option<Role> {
        self.ancestors(id).find_map(|ancestor| self.get_role(ancestor))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_role_is_derived_from_whole_words() {
        let names_by_role = [
            (Some(Role::Loading), [stepscope_model::DATA_LOAD_RANGE_NAME, "enumerate(DataLoader)#_Iter.__next__"]),
            (Some(Role::Forward), ["model.forward", "## Forward ##"]),
            (Some(Role::Backward), ["model.backward", "autograd::engine::evaluate_function: MmBackward0"]),
            (Some(Role::Optimizer), ["model.update", "Optimizer.step#AdamW.step"]),
            (None, ["feedforward", "load_checkpoint"]),
        ];
        for (expected, names) in names_by_role {
            assert_eq!(names.map(Role::from_name), [expected; 2], "{names:?}");
        }
    }
}
