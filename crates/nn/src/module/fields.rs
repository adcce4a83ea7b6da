//! What a field of a module may be: a cell, a container of modules, or a setting.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::sync::Arc;

use plimsoll_tensor::{Buffer, Counter, Device, Label, Parameter, Stash};

use super::{Module, Walk};

/// The method of a type that has no row in a summary.
macro_rules! is_no_layer {
    () => {
        fn kind(&self) -> Option<&'static str> {
            None
        }
    };
}

impl Module for Parameter {
    is_no_layer!();

    fn visit(&self, walk: &mut Walk) {
        self.cell().label().offer(&walk.path);
        walk.found
            .parameters
            .push((walk.path.clone(), self.clone()));
    }
}

impl Module for Buffer {
    is_no_layer!();

    fn visit(&self, walk: &mut Walk) {
        self.parameter().cell().label().offer(&walk.path);
        walk.found
            .buffers
            .push((walk.path.clone(), self.parameter().clone()));
    }
}

impl Module for Counter {
    is_no_layer!();

    fn visit(&self, walk: &mut Walk) {
        walk.found.counters.push((walk.path.clone(), self.clone()));
    }
}

impl Module for Stash {
    is_no_layer!();

    fn visit(&self, walk: &mut Walk) {
        walk.found.stashes.push((walk.path.clone(), self.clone()));
    }
}

impl Module for Label {
    is_no_layer!();

    /// A label is a field of the layer that it names.
    fn visit(&self, walk: &mut Walk) {
        self.offer(
            walk.path
                .rsplit_once('.')
                .map_or("", |(layer, _field)| layer),
        );
        walk.found.labels.push((walk.path.clone(), self.path()));
    }
}

impl<M: Module> Module for Option<M> {
    fn kind(&self) -> Option<&'static str> {
        self.as_ref()?.kind()
    }

    fn visit(&self, walk: &mut Walk) {
        self.iter().for_each(|module| module.visit(walk));
    }
}

impl<M: Module> Module for Vec<M> {
    is_no_layer!();

    fn visit(&self, walk: &mut Walk) {
        walk.numbered(self);
    }
}

impl<M: Module, const N: usize> Module for [M; N] {
    is_no_layer!();

    fn visit(&self, walk: &mut Walk) {
        walk.numbered(self);
    }
}

impl<K: Display, M: Module> Module for BTreeMap<K, M> {
    is_no_layer!();

    fn visit(&self, walk: &mut Walk) {
        self.iter()
            .for_each(|(key, module)| walk.child(key, module));
    }
}

/// In the order of its keys' names, so that every run and every rank agree.
impl<K: Display, M: Module, S> Module for HashMap<K, M, S> {
    is_no_layer!();

    fn visit(&self, walk: &mut Walk) {
        let named = self.iter().map(|(key, module)| (key.to_string(), module));
        BTreeMap::from_iter(named).visit(walk);
    }
}

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        impl<M: Module + ?Sized> Module for $pointer {
            fn kind(&self) -> Option<&'static str> {
                (**self).kind()
            }

            fn visit(&self, walk: &mut Walk) {
                (**self).visit(walk);
            }
        }
    )*};
}

pointers!(&M, Box<M>, Arc<M>);

macro_rules! tuples {
    ($(($($member:ident $position:tt),+))*) => {$(
        impl<$($member: Module),+> Module for ($($member,)+) {
            is_no_layer!();

            fn visit(&self, walk: &mut Walk) {
                walk.found.is_of_tuple |= walk.path.is_empty();
                $(walk.child($position, &self.$position);)+
            }
        }
    )*};
}

tuples!((A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4) (A 0, B 1, C 2, D 3, E 4, F 5));

macro_rules! settings {
    ($($setting:ty),*) => {$(
        impl Module for $setting {
            is_no_layer!();

            fn visit(&self, _: &mut Walk) {}
        }
    )*};
}

settings!(
    bool, u8, u16, u32, u64, usize, i8, i16, i32, i64, isize, f32, f64, str, String, Device
);
