use std::collections::HashSet;
use std::fmt;

use crate::WeightFile;

/// How a weight file and a model matched, by name. It prints as one line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadReport {
    /// The parameters and buffers that were set.
    pub loaded: Vec<String>,
    /// Those that the file lacks.
    pub missing: Vec<String>,
    /// Those that the file has in another shape.
    pub misshapen: Vec<Misshapen>,
    /// The file's tensors for which the model has no parameter or buffer.
    pub unused: Vec<String>,
}

/// A tensor that has one shape in a file and another in the model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Misshapen {
    /// Its path.
    pub name: String,
    /// Its shape in the file.
    pub in_file: Vec<usize>,
    /// Its shape in the model.
    pub in_model: Vec<usize>,
}

impl LoadReport {
    /// Whether every parameter and buffer was set.
    pub fn is_complete(&self) -> bool {
        self.missing.is_empty() && self.misshapen.is_empty()
    }

    pub(crate) fn compare(file: &WeightFile, wanted: &[(String, Vec<usize>)]) -> Self {
        let mut report = Self::default();
        for (name, shape) in wanted {
            match file.shape(name) {
                None => report.missing.push(name.clone()),
                Some(stored) if stored == shape => report.loaded.push(name.clone()),
                Some(stored) => report.misshapen.push(Misshapen {
                    name: name.clone(),
                    in_file: stored.into(),
                    in_model: shape.clone(),
                }),
            }
        }
        let wanted: HashSet<_> = wanted.iter().map(|(name, _)| name.as_str()).collect();
        let unused = file.names().filter(|name| !wanted.contains(name));
        report.unused = unused.map(String::from).collect();
        report
    }
}

impl fmt::Display for LoadReport {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "tensors loaded: {}", self.loaded.len())?;
        let misshapen: Vec<_> = self.misshapen.iter().map(ToString::to_string).collect();
        let lists = [
            ("missing", &self.missing),
            ("misshapen", &misshapen),
            ("unused", &self.unused),
        ];
        (lists.iter().filter(|(_, names)| !names.is_empty()))
            .try_for_each(|(kind, names)| write!(out, "; {kind}: {}", some_of(names)))
    }
}

impl fmt::Display for Misshapen {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            name,
            in_file,
            in_model,
        } = self;
        write!(
            out,
            "{name} is {in_file:?} where the model has {in_model:?}"
        )
    }
}

/// The first few of a list that may be long, for a one-line message.
pub fn some_of(items: &[String]) -> String {
    const SHOWN: usize = 4;
    match items.split_at_checked(SHOWN) {
        Some((shown, rest)) if !rest.is_empty() => {
            format!("{}, and {} more", shown.join(", "), rest.len())
        }
        _ => items.join(", "),
    }
}
