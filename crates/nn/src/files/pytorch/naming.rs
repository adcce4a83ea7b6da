//! Finds the tensors among a pickle's objects, and gives them dotted names.

use std::collections::{BTreeMap, HashSet};
use std::io;

use super::pickle::{Compound, Id, NONE, Pickle};
use super::place::{Found, Place};
use super::{damaged, shortened};

/// The bytes of all names together. Containers that share their parts can have any number of paths.
const MOST_NAME_BYTES: usize = 64 << 20;

/// An object within another, and what it adds to the name.
type Child = (Option<String>, Id);

/// `tensor` tells whether an object is one. A container that is met twice is named twice.
pub(super) fn tensors(
    pickle: &Pickle,
    tensor: &dyn Fn(Id) -> Found,
) -> io::Result<BTreeMap<String, Place>> {
    enum Step {
        Enter(String, Id),
        Leave(Id),
    }
    let leads_to_tensor = holders(pickle, |id| !matches!(tensor(id), Found::Nothing));
    let (mut places, mut ancestors, mut name_bytes) = (BTreeMap::new(), HashSet::new(), 0);
    let mut steps = vec![Step::Enter(String::new(), pickle.root)];
    while let Some(step) = steps.pop() {
        let (path, id) = match step {
            Step::Enter(path, id) => (path, id),
            Step::Leave(id) => {
                ancestors.remove(&id);
                continue;
            }
        };
        let name = path.get(1..).unwrap_or_default();
        let refused = |cause: &str| io::Error::other(format!("tensor {} {cause}", shortened(name)));
        match tensor(id) {
            Found::Tensor(place) => {
                if *places.entry(name.into()).or_insert_with(|| place.clone()) != place {
                    return Err(refused("has the same name as another"));
                }
            }
            Found::Unsupported(cause) => return Err(refused(cause)),
            Found::Damaged => return Err(damaged(format_args!("tensor {}", shortened(name)))),
            Found::Nothing if ancestors.insert(id) => {
                steps.push(Step::Leave(id));
                for (key, child) in children(pickle, id) {
                    name_bytes += 1;
                    if leads_to_tensor[child] {
                        let path = key.map_or_else(|| path.clone(), |key| format!("{path}.{key}"));
                        name_bytes += path.len();
                        steps.push(Step::Enter(path, child));
                    }
                    if name_bytes > MOST_NAME_BYTES {
                        return Err(io::Error::other(
                            "its objects refer to one another in too many ways to name its \
                             tensors; save the model's `state_dict()`",
                        ));
                    }
                }
            }
            Found::Nothing => {}
        }
    }
    Ok(places)
}

/// For each object, whether it is or holds a tensor. The others are never entered.
fn holders(pickle: &Pickle, is_tensor: impl Fn(Id) -> bool) -> Vec<bool> {
    let mut links = Vec::new();
    for parent in 0..pickle.len() {
        if let Some(object) = pickle.compound(parent) {
            let values = object.entries.iter().map(|entry| entry[1]);
            let parts = (object.items.iter().copied().chain(values))
                .chain(object.call.map(|call| call[1]))
                .chain(object.state);
            links.extend(parts.map(|child| (child, parent)));
        }
    }
    links.sort_unstable();
    let mut holds = vec![false; pickle.len()];
    let mut pending = Vec::from_iter((0..pickle.len()).filter(|&id| is_tensor(id)));
    while let Some(id) = pending.pop() {
        if !std::mem::replace(&mut holds[id], true) {
            let links = links[links.partition_point(|link| link.0 < id)..].iter();
            pending.extend(links.take_while(|link| link.0 == id).map(|link| link.1));
        }
    }
    holds
}

fn children(pickle: &Pickle, id: Id) -> Vec<Child> {
    let Some(object) = pickle.compound(id) else {
        return Vec::new();
    };
    if let Some(members) = object.state.and_then(|state| of_module(pickle, state)) {
        return members;
    }
    let mut children = numbered(&object.items);
    children.extend(keyed(pickle, &object.entries));
    children.extend(of_call(pickle, object).into_iter().flatten());
    children.extend(object.state.into_iter().flat_map(|it| of_state(pickle, it)));
    children
}

/// What a whole module's `state_dict` would hold.
fn of_module(pickle: &Pickle, state: Id) -> Option<Vec<Child>> {
    let table = |name| {
        Some(keyed(
            pickle,
            &pickle.compound(pickle.entry(state, name)?)?.entries,
        ))
    };
    let mut buffers = table("_buffers")?;
    if let Some(set) = pickle.entry(state, "_non_persistent_buffers_set") {
        let list = arguments(pickle, pickle.compound(set)?).and_then(<[Id]>::first);
        for &name in pickle.items(list.copied().unwrap_or(set))? {
            buffers.retain(|(key, _)| key.as_deref() != pickle.text(name));
        }
    }
    Some([table("_parameters")?, buffers, table("_modules")?].concat())
}

/// Many containers are pickled as a call on their contents.
fn of_call(pickle: &Pickle, object: &Compound) -> Option<Vec<Child>> {
    let class = pickle.global(object.call?[0]).unwrap_or_default();
    Some(match (class, arguments(pickle, object)?) {
        ("collections.OrderedDict", &[pairs]) => {
            let pair = |&pair: &Id| pickle.items(pair)?.try_into().ok();
            keyed(
                pickle,
                &Vec::from_iter(pickle.items(pairs)?.iter().filter_map(pair)),
            )
        }
        ("copy_reg._reconstructor" | "copyreg._reconstructor", &[_, _, contents])
        | (_, &[contents]) => vec![(None, contents)],
        (_, fields) => numbered(fields),
    })
}

fn of_state(pickle: &Pickle, state: Id) -> Vec<Child> {
    let is_table = |id| id == NONE || pickle.compound(id).is_some_and(|it| !it.entries.is_empty());
    let only = |key| {
        (pickle.entry(state, key)).filter(|_| {
            pickle
                .compound(state)
                .is_some_and(|it| it.entries.len() == 1)
        })
    };
    match pickle.items(state) {
        Some(&[attributes, slots]) if is_table(attributes) && is_table(slots) => {
            vec![(None, attributes), (None, slots)]
        }
        // `UserDict` and `UserList` keep their contents in one attribute.
        _ => {
            let contents = only("data")
                .filter(|&data| pickle.compound(data).is_some_and(|it| it.call.is_none()));
            vec![(None, contents.unwrap_or(state))]
        }
    }
}

fn arguments<'a>(pickle: &'a Pickle, object: &Compound) -> Option<&'a [Id]> {
    pickle.items(object.call?[1])
}

fn numbered(items: &[Id]) -> Vec<Child> {
    let child = |(index, &item): (usize, _)| (Some(index.to_string()), item);
    items.iter().enumerate().map(child).collect()
}

/// A key that is neither text nor a whole number goes by its position, as `#0`.
fn keyed(pickle: &Pickle, entries: &[[Id; 2]]) -> Vec<Child> {
    let child = |(index, &[key, value]): (usize, &[Id; 2])| {
        (pickle.key(key).or_else(|| Some(format!("#{index}"))), value)
    };
    entries.iter().enumerate().map(child).collect()
}
