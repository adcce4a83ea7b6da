//! Follows a pickle from `torch.save` just far enough to tell where each tensor lies.
//!
//! `pytorch-reader` has checked it and named the tensors, but reads each only whole, and keeps their
//! places to itself.

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, Read};

/// Where a tensor lies in a storage, in elements.
#[derive(Clone)]
pub(super) struct Place {
    pub(super) storage: String,
    pub(super) offset: usize,
    pub(super) shape: Vec<usize>,
    pub(super) strides: Vec<usize>,
}

/// Objects refer to one another by their numbers in the [`Pickle`].
enum Object {
    Number(i64),
    Text(String),
    Sequence(Vec<usize>),
    /// Keys and values in turn.
    Dictionary(Vec<usize>),
    Tensor(Place),
    Other,
}

#[derive(Default)]
pub(super) struct Pickle {
    objects: Vec<Object>,
    stack: Vec<usize>,
    marks: Vec<usize>,
    memo: HashMap<usize, usize>,
    /// Each storage's count of elements and their size.
    pub(super) storages: HashMap<String, (usize, usize)>,
}

impl Pickle {
    /// Reads up to the end of one pickle. `None` if it has an instruction that is not known here.
    pub(super) fn read(input: &mut impl BufRead) -> Option<Self> {
        let mut pickle = Self::default();
        loop {
            match number(input, 1)? as u8 {
                b'.' => return Some(pickle),
                opcode => pickle.follow(opcode, input)?,
            }
        }
    }

    /// The texts of a pickle that is a list of them.
    pub(super) fn texts(&self) -> Option<Vec<&str>> {
        let items = self.items(*self.stack.last()?)?;
        items.iter().map(|&item| self.text(item)).collect()
    }

    /// The tensors by their dotted names. A name that two have is left out.
    pub(super) fn places(&self) -> HashMap<String, Place> {
        let (mut found, mut seen) = (HashMap::new(), HashSet::new());
        let mut pending = Vec::from_iter(self.stack.last().map(|&root| (String::new(), root)));
        while let Some((path, object)) = pending.pop() {
            let mut visit = |key: &str, item| {
                pending.push(match key {
                    // A whole module is named as its `state_dict` is.
                    "_modules" | "_parameters" | "_buffers" => (path.clone(), item),
                    _ => (format!("{path}.{key}"), item),
                });
            };
            match &self.objects[object] {
                Object::Tensor(place) => {
                    let entry = found.entry(path.get(1..).unwrap_or("").to_owned());
                    entry.and_modify(|twin| *twin = None).or_insert(Some(place));
                }
                _ if !seen.insert(object) => {}
                Object::Sequence(items) => {
                    (0..)
                        .zip(items)
                        .for_each(|(index, &item)| visit(&usize::to_string(&index), item));
                }
                Object::Dictionary(items) => {
                    for &[key, item] in items.as_chunks().0 {
                        match &self.objects[key] {
                            Object::Text(key) => visit(key, item),
                            Object::Number(key) => visit(&key.to_string(), item),
                            _ => {}
                        }
                    }
                }
                _ => {}
            }
        }
        (found.into_iter())
            .filter_map(|(name, place)| Some((name, place?.clone())))
            .collect()
    }

    /// The opcodes are those of Python's `pickletools`.
    fn follow(&mut self, opcode: u8, input: &mut impl BufRead) -> Option<()> {
        let width = match opcode {
            0x80 | b'K' | b'q' | b'h' | b'U' | b'C' | 0x8a | 0x8c => 1,
            b'M' => 2,
            b'J' | b'r' | b'j' | b'X' | b'T' | b'B' | 0x8b => 4,
            b'G' | 0x8d | 0x8e | 0x95 | 0x96 => 8,
            _ => 0,
        };
        let argument = number(input, width)?;
        let object = match opcode {
            0x80 | 0x95 => return Some(()),
            b'(' => {
                self.marks.push(self.stack.len());
                return Some(());
            }
            b'q' | b'r' | 0x94 => {
                let index = if width > 0 { argument } else { self.memo.len() };
                self.memo.insert(index, *self.stack.last()?);
                return Some(());
            }
            b'h' | b'j' => return self.memo.get(&argument).map(|&it| self.stack.push(it)),
            b'a' => return self.add_top(1),
            b's' => return self.add_top(2),
            b'e' | b'u' | 0x90 => {
                let count = self.marked()?;
                return self.add_top(count);
            }
            // An object's attributes become its entries.
            b'b' => {
                let state = self.stack.pop()?;
                let entries = match &self.objects[state] {
                    Object::Dictionary(entries) => entries.clone(),
                    _ => Vec::new(),
                };
                self.stack.extend(&entries);
                return self.add_top(entries.len());
            }
            b'K' | b'M' => Object::Number(argument as i64),
            b'J' => Object::Number((argument as i32).into()),
            0x8a | 0x8b => match &bytes(input, argument)?[..] {
                digits @ [.., 0..0x80] if argument <= 8 => {
                    Object::Number(number(&mut &*digits, argument)? as i64)
                }
                _ => Object::Other,
            },
            b'U' | b'T' | b'X' | 0x8c | 0x8d => {
                Object::Text(String::from_utf8_lossy(&bytes(input, argument)?).into())
            }
            b'B' | b'C' | 0x8e | 0x96 => bytes(input, argument).map(|_| Object::Other)?,
            b'G' | b'N' | 0x88 | 0x89 => Object::Other,
            // A class or a function stands for its name.
            b'c' => Object::Text(input.lines().nth(1)?.ok()?),
            0x93 => return self.pop(2).map(|name| self.stack.push(name[1])),
            b'}' => Object::Dictionary(Vec::new()),
            b')' | b']' | 0x8f => Object::Sequence(Vec::new()),
            0x85..=0x87 => Object::Sequence(self.pop(usize::from(opcode - 0x84))?),
            b't' | b'l' | 0x91 => {
                Object::Sequence(self.marked().and_then(|count| self.pop(count))?)
            }
            b'Q' => return self.note_storage(),
            b'R' | 0x81 => {
                let call = self.pop(2)?;
                self.result_of(call[0], call[1])
                    .unwrap_or(Object::Dictionary(Vec::new()))
            }
            _ => return None,
        };
        self.stack.push(self.objects.len());
        self.objects.push(object);
        Some(())
    }

    /// A storage is `("storage", class, key, device, count)`, and from here on stands for its key.
    /// The legacy format adds a view of it, which only the oldest files use.
    fn note_storage(&mut self) -> Option<()> {
        let identity = self.stack.pop()?;
        let (&[_, class, key, _, count], view) = self.items(identity)?.split_first_chunk()?;
        view.iter()
            .all(|&view| self.items(view).is_none())
            .then_some(())?;
        let size = match self.text(class)?.strip_suffix("Storage")? {
            "Double" | "Long" | "ComplexFloat" => 8,
            "Float" | "Int" => 4,
            "Half" | "BFloat16" | "Short" => 2,
            "Char" | "Byte" | "Bool" | "Untyped" => 1,
            _ => return None,
        };
        let storage = (self.text(key)?.to_owned(), (self.size(count)?, size));
        self.storages.extend([storage]);
        self.stack.push(key);
        Some(())
    }

    fn result_of(&self, function: usize, arguments: usize) -> Option<Object> {
        let sizes = |list| {
            self.items(list)?
                .iter()
                .map(|&item| self.size(item))
                .collect::<Option<_>>()
        };
        match (self.text(function)?, self.items(arguments)?) {
            (
                "_rebuild_tensor" | "_rebuild_tensor_v2" | "_rebuild_tensor_v3",
                &[storage, offset, shape, strides, ..],
            ) => Some(Object::Tensor(Place {
                storage: self.text(storage)?.into(),
                offset: self.size(offset)?,
                shape: sizes(shape)?,
                strides: sizes(strides)?,
            })),
            ("_rebuild_parameter" | "_rebuild_parameter_with_state", &[tensor, ..]) => {
                match &self.objects[tensor] {
                    Object::Tensor(place) => Some(Object::Tensor(place.clone())),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// Moves the top of the stack into the container below it.
    fn add_top(&mut self, count: usize) -> Option<()> {
        let added = self.pop(count)?;
        if let Object::Sequence(items) | Object::Dictionary(items) =
            &mut self.objects[*self.stack.last()?]
        {
            items.extend(added);
        }
        Some(())
    }

    fn marked(&mut self) -> Option<usize> {
        self.stack.len().checked_sub(self.marks.pop()?)
    }

    fn pop(&mut self, count: usize) -> Option<Vec<usize>> {
        Some(self.stack.split_off(self.stack.len().checked_sub(count)?))
    }

    fn items(&self, object: usize) -> Option<&[usize]> {
        match &self.objects[object] {
            Object::Sequence(items) => Some(items),
            _ => None,
        }
    }

    fn text(&self, object: usize) -> Option<&str> {
        match &self.objects[object] {
            Object::Text(text) => Some(text),
            _ => None,
        }
    }

    fn size(&self, object: usize) -> Option<usize> {
        match self.objects[object] {
            Object::Number(number) => number.try_into().ok(),
            _ => None,
        }
    }
}

/// Little-endian, of up to eight bytes.
fn number(input: &mut impl Read, width: usize) -> Option<usize> {
    let mut digits = [0; 8];
    input.read_exact(&mut digits[..width]).ok()?;
    Some(u64::from_le_bytes(digits) as usize)
}

fn bytes(input: &mut impl Read, len: usize) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    (input.take(len as u64).read_to_end(&mut bytes).ok()? == len).then_some(bytes)
}
