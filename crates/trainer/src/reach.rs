//! Catches the run that goes on in silence while part of the model learns nothing.

use std::collections::BTreeMap;

use plimsoll_nn::{Inventory, Module, some_of};
use plimsoll_tensor::{Error, Gradients, Parameter, Rank, Result, notice};

/// Checks that the losses reach the modules of one optimizer.
#[derive(Clone, Debug)]
pub(crate) struct Reach {
    groups: Vec<Group>,
    has_listed_unused: bool,
}

/// A module that was handed to the optimizer, or one of its fields.
#[derive(Clone, Debug, Default)]
struct Group {
    is_field: bool,
    parameters: Vec<Parameter>,
    /// How many parts of the first parameter's path lie inside this module.
    inner_depth: usize,
    earlier_uses: u64,
}

impl Reach {
    pub(crate) fn new(module: &impl Module) -> Self {
        let inventory = Inventory::of(module);
        let handed_depth = usize::from(inventory.is_of_tuple);
        let mut groups = BTreeMap::new();
        for (path, parameter) in &inventory.parameters {
            let parts: Vec<_> = path.split_terminator('.').collect();
            let field_depth = Some(handed_depth + 1).filter(|&depth| depth < parts.len());
            for depth in [handed_depth].into_iter().chain(field_depth) {
                let group = groups
                    .entry(parts[..depth].to_vec())
                    .or_insert_with(|| Group {
                        is_field: depth > handed_depth,
                        inner_depth: parts.len() - depth,
                        ..Group::default()
                    });
                group.parameters.push(parameter.clone());
            }
        }
        let mut reach = Self {
            groups: groups.into_values().collect(),
            has_listed_unused: false,
        };
        reach.restart();
        reach
    }

    /// A handed module must be reached, and so must a field that ran. Whatever else is not reached
    /// is listed once: published models carry layers that they never use.
    pub(crate) fn check(&mut self, gradients: &Gradients) -> Result<()> {
        let is_unreached = |parameter: &Parameter| gradients.get(parameter).is_none();
        let mut trained = self
            .groups
            .iter()
            .filter(|group| group.trained().next().is_some())
            .peekable();
        if trained.peek().is_none() {
            return Err(Error::Input(
                "every parameter of the optimizer is frozen, so nothing would learn".into(),
            ));
        }
        for group in trained {
            let has_run = group.uses() != group.earlier_uses;
            if (has_run || !group.is_field) && group.trained().all(is_unreached) {
                return Err(Error::Unreached(group.name()));
            }
        }
        if !self.has_listed_unused && Rank::current().is_first() {
            let handed = self.groups.iter().filter(|group| !group.is_field);
            let unused = handed
                .flat_map(Group::trained)
                .filter(|parameter| is_unreached(parameter));
            let names: Vec<_> = unused
                .map(|parameter| parameter.cell().label().path())
                .collect();
            if !names.is_empty() {
                self.has_listed_unused = true;
                notice!(
                    warn,
                    "the losses do not reach these parameters, which are left alone: {}",
                    some_of(&names)
                );
            }
        }
        Ok(())
    }

    /// Forgets which fields have run so far.
    pub(crate) fn restart(&mut self) {
        for group in &mut self.groups {
            group.earlier_uses = group.uses();
        }
    }
}

impl Group {
    fn trained(&self) -> impl Iterator<Item = &Parameter> {
        self.parameters
            .iter()
            .filter(|parameter| !parameter.is_frozen())
    }

    fn uses(&self) -> u64 {
        self.trained().map(|it| it.cell().uses()).sum()
    }

    fn name(&self) -> String {
        let path = self.parameters[0].cell().label().path();
        match path
            .rsplitn(self.inner_depth + 1, '.')
            .nth(self.inner_depth)
        {
            Some(module) if !module.is_empty() => format!("module {module}"),
            _ => "the optimizer's module".into(),
        }
    }
}
