//! Reads a pickle of any protocol as data. What Python would call is only noted.

use std::collections::HashMap;
use std::io::{self, BufRead, Read};

use super::damaged;

/// A longer text is no name, and is passed over. Protocols 0 to 2 spell arrays' bytes as text.
const LONGEST_TEXT: u64 = 1 << 16;

/// An object's place in its [`Pickle`].
pub(super) type Id = usize;

const OTHER: Id = 0;
pub(super) const NONE: Id = 1;

enum Object {
    /// Booleans too.
    Number(i64),
    Text(String),
    /// A class or a function, as `module.name`.
    Global(String),
    /// Something kept outside the pickle, and what identifies it.
    Persistent(Id),
    Compound(Box<Compound>),
    Other,
}

/// A container, or the result of a call. A subclass of a container is both.
#[derive(Default)]
pub(super) struct Compound {
    /// A callable and its arguments.
    pub(super) call: Option<[Id; 2]>,
    pub(super) items: Vec<Id>,
    /// Keys and values.
    pub(super) entries: Vec<[Id; 2]>,
    /// Most often a dictionary of attributes.
    pub(super) state: Option<Id>,
}

pub(super) struct Pickle {
    objects: Vec<Object>,
    pub(super) root: Id,
}

impl Pickle {
    /// Reads up to the end of one pickle.
    pub(super) fn read(input: &mut impl BufRead) -> io::Result<Self> {
        let mut machine = Machine {
            objects: vec![Object::Other, Object::Other],
            ..Machine::default()
        };
        let mut run = || loop {
            match number(input, 1)? as u8 {
                b'.' => return machine.stack.pop(),
                opcode => machine.follow(opcode, input)?,
            }
        };
        let root = run().ok_or_else(|| damaged("its pickle cannot be followed"))?;
        let objects = machine.objects;
        Ok(Self { objects, root })
    }

    pub(super) fn len(&self) -> usize {
        self.objects.len()
    }

    pub(super) fn compound(&self, id: Id) -> Option<&Compound> {
        match &self.objects[id] {
            Object::Compound(compound) => Some(compound),
            _ => None,
        }
    }

    pub(super) fn items(&self, id: Id) -> Option<&[Id]> {
        Some(&self.compound(id)?.items)
    }

    /// The value under `key` in a dictionary.
    pub(super) fn entry(&self, id: Id, key: &str) -> Option<Id> {
        let mut entries = self.compound(id)?.entries.iter();
        Some(entries.find(|entry| self.text(entry[0]) == Some(key))?[1])
    }

    pub(super) fn text(&self, id: Id) -> Option<&str> {
        match &self.objects[id] {
            Object::Text(text) => Some(text),
            _ => None,
        }
    }

    /// A text, or a number as text.
    pub(super) fn key(&self, id: Id) -> Option<String> {
        match &self.objects[id] {
            Object::Number(number) => Some(number.to_string()),
            _ => self.text(id).map(String::from),
        }
    }

    pub(super) fn global(&self, id: Id) -> Option<&str> {
        match &self.objects[id] {
            Object::Global(name) => Some(name),
            _ => None,
        }
    }

    pub(super) fn persistent(&self, id: Id) -> Option<Id> {
        match self.objects[id] {
            Object::Persistent(identity) => Some(identity),
            _ => None,
        }
    }

    pub(super) fn size(&self, id: Id) -> Option<usize> {
        match self.objects[id] {
            Object::Number(number) => number.try_into().ok(),
            _ => None,
        }
    }
}

#[derive(Default)]
struct Machine {
    objects: Vec<Object>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<u64, Id>,
}

impl Machine {
    /// The opcodes are those of Python's `pickletools`.
    fn follow(&mut self, opcode: u8, input: &mut impl BufRead) -> Option<()> {
        let argument = match opcode {
            0x80 | 0x82 | b'K' | b'q' | b'h' | b'U' | b'C' | 0x8a | 0x8c => number(input, 1)?,
            0x83 | b'M' => number(input, 2)?,
            0x84 | b'J' | b'r' | b'j' | b'X' | b'T' | b'B' | 0x8b => number(input, 4)?,
            b'G' | 0x8d | 0x8e | 0x95 | 0x96 => number(input, 8)?,
            b'p' | b'g' => line(input)?.parse().ok()?,
            0x94 => self.memo.len() as u64,
            _ => 0,
        };
        match opcode {
            0x80 | 0x95 | 0x98 => {}
            b'(' => self.marks.push(self.stack.len()),
            b'0' if self.marks.last() != Some(&self.stack.len()) => drop(self.pop(1)?),
            b'0' | b'1' => drop(self.pop_marked()?),
            b'2' => self.stack.push(*self.stack.last()?),
            b'p' | b'q' | b'r' | 0x94 => drop(self.memo.insert(argument, *self.stack.last()?)),
            b'g' | b'h' | b'j' => self.stack.push(*self.memo.get(&argument)?),
            b'N' => self.stack.push(NONE),
            b'a' | b'e' | 0x90 => {
                let items = match opcode {
                    b'a' => self.pop(1)?,
                    _ => self.pop_marked()?,
                };
                self.top()?.items.extend(items);
            }
            b's' | b'u' => {
                let entries = match opcode {
                    b's' => self.pop(2)?,
                    _ => self.pop_marked()?,
                };
                self.top()?.entries.extend(entries.as_chunks::<2>().0);
            }
            b'b' => self.top()?.state = Some(self.stack.pop()?),
            _ => {
                let object = self.make(opcode, argument, input)?;
                let id = self.add(object);
                self.stack.push(id);
            }
        }
        Some(())
    }

    fn make(&mut self, opcode: u8, argument: u64, input: &mut impl BufRead) -> Option<Object> {
        Some(match opcode {
            b'K' | b'M' => Object::Number(argument as i64),
            b'J' => Object::Number((argument as i32).into()),
            0x88 | 0x89 => Object::Number((opcode == 0x88).into()),
            b'I' | b'L' => {
                (line(input)?.trim_end_matches('L').parse()).map_or(Object::Other, Object::Number)
            }
            0x8a | 0x8b if (1..=8).contains(&argument) => {
                let unused = 64 - 8 * argument;
                Object::Number((number(input, argument as usize)? << unused) as i64 >> unused)
            }
            0x8a | 0x8b if argument == 0 => Object::Number(0),
            b'U' | b'T' | b'X' | 0x8c | 0x8d if argument <= LONGEST_TEXT => {
                let mut bytes = vec![0; argument as usize];
                input.read_exact(&mut bytes).ok()?;
                Object::Text(String::from_utf8_lossy(&bytes).into())
            }
            b'T' | b'X' | b'B' | b'C' | 0x8a | 0x8b | 0x8d | 0x8e | 0x96 => {
                let passed = io::copy(&mut input.take(argument), &mut io::sink()).ok()?;
                (passed == argument).then_some(Object::Other)?
            }
            b'V' => Object::Text(unescaped(&line(input)?)?),
            b'S' => Object::Text(line(input)?.trim_matches(['\'', '"']).into()),
            b'F' => line(input).map(|_| Object::Other)?,
            b'G' | 0x82..=0x84 | 0x97 => Object::Other,
            b'c' => global(input)?,
            0x93 => match self.pop(2)?[..] {
                [module, name] => match [&self.objects[module], &self.objects[name]] {
                    [Object::Text(module), Object::Text(name)] => {
                        Object::Global(format!("{module}.{name}"))
                    }
                    _ => return None,
                },
                _ => return None,
            },
            b'}' | b')' | b']' | 0x8f => sequence(Vec::new()),
            0x85..=0x87 => sequence(self.pop(usize::from(opcode - 0x84))?),
            b't' | b'l' | 0x91 => sequence(self.pop_marked()?),
            b'd' => Object::Compound(Box::new(Compound {
                entries: self.pop_marked()?.as_chunks().0.into(),
                ..Compound::default()
            })),
            b'Q' => Object::Persistent(self.stack.pop()?),
            b'P' => {
                let identity = self.printed(&line(input)?);
                Object::Persistent(self.add(identity))
            }
            b'R' | 0x81 | 0x92 => {
                let parts = self.pop(if opcode == 0x92 { 3 } else { 2 })?;
                call(parts[0], parts[1])
            }
            b'i' | b'o' => {
                let mut arguments = self.pop_marked()?;
                let class = match opcode {
                    b'i' => self.add(global(input)?),
                    _ => (!arguments.is_empty()).then(|| arguments.remove(0))?,
                };
                call(class, self.add(sequence(arguments)))
            }
            _ => return None,
        })
    }

    /// Protocol 0 has a persistent identity as Python prints it:
    /// `('storage', <class 'torch.FloatStorage'>, '0', 'cpu', 6)`.
    fn printed(&mut self, text: &str) -> Object {
        let Some(fields) = text.strip_prefix('(') else {
            return Object::Text(text.into());
        };
        let field = |field: &str| match (field.strip_prefix("<class '"), field.parse()) {
            (Some(class), _) => Object::Global(class.trim_end_matches("'>").into()),
            (_, Ok(number)) => Object::Number(number),
            _ => Object::Text(field.trim_matches('\'').into()),
        };
        let fields = fields.trim_end_matches(')').split(", ").map(field);
        sequence(fields.map(|field| self.add(field)).collect())
    }

    fn add(&mut self, object: Object) -> Id {
        if matches!(object, Object::Other) {
            return OTHER;
        }
        self.objects.push(object);
        self.objects.len() - 1
    }

    fn top(&mut self) -> Option<&mut Compound> {
        match &mut self.objects[*self.stack.last()?] {
            Object::Compound(compound) => Some(compound),
            _ => None,
        }
    }

    fn pop_marked(&mut self) -> Option<Vec<Id>> {
        let count = self.stack.len().checked_sub(self.marks.pop()?)?;
        self.pop(count)
    }

    fn pop(&mut self, count: usize) -> Option<Vec<Id>> {
        Some(self.stack.split_off(self.stack.len().checked_sub(count)?))
    }
}

fn sequence(items: Vec<Id>) -> Object {
    Object::Compound(Box::new(Compound {
        items,
        ..Compound::default()
    }))
}

fn call(callable: Id, arguments: Id) -> Object {
    Object::Compound(Box::new(Compound {
        call: Some([callable, arguments]),
        ..Compound::default()
    }))
}

fn global(input: &mut impl BufRead) -> Option<Object> {
    Some(Object::Global(format!("{}.{}", line(input)?, line(input)?)))
}

/// Little-endian, of up to eight bytes.
pub(super) fn number(input: &mut impl Read, width: usize) -> Option<u64> {
    let mut digits = [0; 8];
    input.read_exact(&mut digits[..width]).ok()?;
    Some(u64::from_le_bytes(digits))
}

/// In Latin-1.
fn line(input: &mut impl BufRead) -> Option<String> {
    let mut bytes = Vec::new();
    input.read_until(b'\n', &mut bytes).ok()?;
    (bytes.pop()? == b'\n').then(|| bytes.into_iter().map(char::from).collect())
}

/// Undoes Python's `raw-unicode-escape`.
fn unescaped(text: &str) -> Option<String> {
    let mut parts = text.split('\\');
    let mut text = parts.next()?.to_owned();
    for part in parts {
        let digits = match part.chars().next() {
            Some('u') => 4,
            Some('U') => 8,
            _ => {
                text.extend(["\\", part]);
                continue;
            }
        };
        let (code, rest) = part[1..].split_at_checked(digits)?;
        let letter = char::from_u32(u32::from_str_radix(code, 16).ok()?);
        text.push(letter.unwrap_or(char::REPLACEMENT_CHARACTER));
        text += rest;
    }
    Some(text)
}
