//! A table of a model's layers.

use std::collections::{HashMap, HashSet};
use std::fmt;

use plimsoll_tensor::{Result, eval_mode, rehearse, size, watch_layers};

use crate::Inventory;

/// A model's layers with their sizes, from [`Module::summary`](crate::Module::summary). It prints
/// as a table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Each module that holds parameters of its own or no other module, in the order declared.
    pub layers: Vec<LayerSummary>,
}

/// One row of a [`Summary`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LayerSummary {
    /// Its dotted path, which is empty for the model itself.
    pub path: String,
    /// The name of its type.
    pub kind: &'static str,
    /// The numbers in its own parameters. A tied one counts in the first layer that has it.
    pub parameters: usize,
    /// Those of them that are frozen.
    pub frozen: usize,
    /// The shape of its last output, if that was asked for and the layer has a label.
    pub output: Option<Vec<usize>>,
}

fn parent(path: &str) -> &str {
    path.rsplit_once('.').map_or("", |(parent, _)| parent)
}

impl Summary {
    pub(crate) fn of(inventory: &Inventory) -> Self {
        let mut layers: Vec<_> = (inventory.modules.iter())
            .map(|(path, kind)| LayerSummary {
                path: path.clone(),
                kind: short(kind),
                parameters: 0,
                frozen: 0,
                output: None,
            })
            .collect();
        let places: HashMap<_, _> = (inventory.modules.iter().zip(0..))
            .map(|((path, _), place)| (path.as_str(), place))
            .collect();
        let holder = |path| {
            let mut outer = std::iter::successors(Some(parent(path)), |path| {
                (!path.is_empty()).then(|| parent(path))
            });
            outer.find_map(|path| places.get(path).copied())
        };
        let mut is_shown = vec![true; layers.len()];
        for (path, _) in inventory
            .modules
            .iter()
            .filter(|(path, _)| !path.is_empty())
        {
            holder(path).inspect(|&place: &usize| is_shown[place] = false);
        }
        let mut seen = HashSet::new();
        for (path, parameter) in inventory
            .parameters
            .iter()
            .filter(|(_, parameter)| seen.insert(parameter.cell().id()))
        {
            let (place, count) = (
                holder(path).unwrap_or(0),
                parameter.cell().value().layout().count(),
            );
            layers[place].parameters += count;
            layers[place].frozen += if parameter.is_frozen() { count } else { 0 };
            is_shown[place] = true;
        }
        let shown = layers
            .into_iter()
            .zip(is_shown)
            .filter(|(_, is_shown)| *is_shown);
        Self {
            layers: shown.map(|(layer, _)| layer).collect(),
        }
    }

    pub(crate) fn with_outputs(
        inventory: &Inventory,
        forward: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Self> {
        let mut forward = || eval_mode(&mut *forward);
        let outputs = watch_layers(|| match inventory.cells().next() {
            Some((_, cell)) => rehearse(cell.cell().value().device(), forward),
            None => forward(),
        })?;
        // A layer's label may start further out than this walk did.
        let labels = inventory
            .labels
            .iter()
            .filter_map(|(path, label)| Some((parent(path), outputs.get(label)?)));
        let outputs: HashMap<_, _> = labels.collect();
        let mut summary = Self::of(inventory);
        for layer in &mut summary.layers {
            layer.output = outputs.get(layer.path.as_str()).map(|&shape| shape.clone());
        }
        Ok(summary)
    }

    /// The numbers in all parameters.
    pub fn parameters(&self) -> usize {
        self.layers.iter().map(|layer| layer.parameters).sum()
    }
}

/// `Linear` for `plimsoll_nn::layers::Linear`, and `Block` for `app::Block<Relu>`.
fn short(type_name: &'static str) -> &'static str {
    let name = type_name.split('<').next().unwrap_or(type_name);
    name.rsplit("::").next().unwrap_or(name)
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let has_outputs = self.layers.iter().any(|layer| layer.output.is_some());
        let header = [
            "layer",
            "kind",
            "parameters",
            if has_outputs { "output" } else { "" },
        ];
        let rows = self.layers.iter().map(|layer| {
            let frozen = if layer.frozen > 0 { "frozen " } else { "" };
            let output = layer.output.as_ref().map(|shape| format!("{shape:?}"));
            [
                layer.path.clone(),
                layer.kind.into(),
                format!("{frozen}{}", layer.parameters),
                output.unwrap_or_default(),
            ]
        });
        let rows: Vec<_> = [header.map(String::from)].into_iter().chain(rows).collect();
        let [paths, kinds, counts] = [0, 1, 2].map(|column| {
            rows.iter()
                .map(|row| row[column].chars().count())
                .max()
                .unwrap_or(0)
        });
        for [path, kind, count, output] in &rows {
            let line = format!("{path:paths$}  {kind:kinds$}  {count:>counts$}  {output}");
            writeln!(out, "{}", line.trim_end())?;
        }
        let (all, frozen) = (
            self.parameters(),
            self.layers.iter().map(|layer| layer.frozen).sum::<usize>(),
        );
        write!(
            out,
            "{all} parameters in {}, of which {} are trained",
            size(all.saturating_mul(size_of::<f32>())),
            all - frozen
        )
    }
}
