//! The two kinds of CSV file.

use csv::{Reader, ReaderBuilder, StringRecord};

use super::actions::{Action, Recording};
use super::{ReadOptions, number, quoted};
use crate::size;
use crate::trace::{Builder, MAX_LIVE};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// The header is looked for this far into the file, below any titles and comments.
const HEAD_BYTES: usize = 64 << 10;
const LIFETIMES: [&str; 3] = ["lower", "upper", "size"];
const EVENTS: [&str; 3] = ["action", "addr", "size"];
const TOTALS: [&str; 3] = ["total", "totals", "sum"];

pub fn read(text: &str, options: &ReadOptions) -> Result<Builder, String> {
    if let Some(table) = Table::with_columns(text, LIFETIMES) {
        lifetimes(table)
    } else if let Some(table) = Table::with_columns(text, EVENTS) {
        events(table, options)
    } else {
        let first = text.trim_start().lines().next().unwrap_or_default();
        Err(format!(
            "no header has the columns id,lower,upper,size or action,addr,size, and it is no \
             memory snapshot; it begins {}",
            quoted(first)
        ))
    }
}

fn lifetimes(table: Table) -> Result<Builder, String> {
    let [lower, upper, size] = table.columns(LIFETIMES)?;
    let id = table.column("id");
    let (mut builder, mut blocks, mut total) = (Builder::default(), Vec::new(), 0);
    table.for_each_row(|row| {
        let times = row.number(lower)?..row.number(upper)?;
        if times.end < times.start {
            return Err(format!(
                "upper {} is below lower {}",
                times.end, times.start
            ));
        }
        let (name, bytes) = (id.map_or("", |id| row.cell(id)), row.bytes(size)?);
        if bytes == total && TOTALS.iter().any(|word| name.eq_ignore_ascii_case(word)) {
            builder.notes.push("a row of totals is left out".into());
        } else {
            total = bytes.saturating_add(total);
            blocks.push((times, bytes, builder.label(name)));
        }
        Ok(())
    })?;
    builder.add_lifetimes(blocks)?;
    Ok(builder)
}

fn events(table: Table, options: &ReadOptions) -> Result<Builder, String> {
    let [action, address, size] = table.columns(EVENTS)?;
    let stream = table.column("stream");
    let mut recording = Recording::default();
    table.for_each_row(|row| {
        let name = row.cell(action);
        match Action::named(name) {
            None => {
                return Err(format!(
                    "{} is no action that PyTorch records",
                    quoted(name)
                ));
            }
            Some(Action::Other) => {}
            Some(Action::Refusal) => recording.refusals += 1,
            Some(Action::Alloc) => {
                let address = row.number(address)?;
                let label = recording.builder.label(format_args!("{address:#x}"));
                recording.allocate(address, row.bytes(size)?, label);
                // Streams are only counted, so a handle that a spreadsheet has rounded will do.
                let stream = stream.and_then(|stream| row.number(stream).ok());
                recording.streams.extend(stream);
            }
            Some(Action::Free(stage)) => {
                recording.free(stage, row.number(address)?, row.bytes(size)?);
            }
        }
        Ok(())
    })?;
    recording.finish(options.earlier_blocks && !options.recorded_only)
}

#[derive(Clone, Copy)]
struct Column {
    name: &'static str,
    index: usize,
}

/// A file that has been read as far as its header.
struct Table<'a> {
    text: &'a str,
    reader: Reader<&'a [u8]>,
    header: StringRecord,
    delimiter: u8,
}

impl<'a> Table<'a> {
    fn with_columns(text: &'a str, names: [&'static str; 3]) -> Option<Self> {
        DELIMITERS.into_iter().find_map(|delimiter| {
            let mut format = ReaderBuilder::new();
            format
                .delimiter(delimiter)
                .has_headers(false)
                .flexible(true);
            let mut table = Self {
                text,
                reader: format.from_reader(text.as_bytes()),
                header: StringRecord::new(),
                delimiter,
            };
            while table.reader.position().byte() < HEAD_BYTES as u64
                && table.reader.read_record(&mut table.header).ok()?
            {
                if names.iter().all(|name| table.column(name).is_some()) {
                    return Some(table);
                }
            }
            None
        })
    }

    fn named(&self, name: &'static str) -> impl Iterator<Item = Column> {
        let cells = self.header.iter().enumerate();
        let matching = cells.filter(move |(_, cell)| bare(cell).eq_ignore_ascii_case(name));
        matching.map(move |(index, _)| Column { name, index })
    }

    fn column(&self, name: &'static str) -> Option<Column> {
        self.named(name).next()
    }

    fn columns(&self, names: [&'static str; 3]) -> Result<[Column; 3], String> {
        let only = |name| match Vec::from_iter(self.named(name))[..] {
            [column] => Ok(column),
            _ => Err(format!("the header has more than one column named {name}")),
        };
        Ok([only(names[0])?, only(names[1])?, only(names[2])?])
    }

    fn for_each_row(
        mut self,
        mut each: impl FnMut(&Row) -> Result<(), String>,
    ) -> Result<(), String> {
        let mut row = Row {
            cells: StringRecord::new(),
            thousands: if self.delimiter == b';' { '.' } else { ',' },
        };
        loop {
            let start = self.reader.position().byte() as usize;
            let outcome = match self.reader.read_record(&mut row.cells) {
                Ok(false) => return Ok(()),
                Ok(true) if row.is_blank() || row.cells == self.header => Ok(()),
                // An unquoted 1,024 would otherwise be read as 1.
                Ok(true) if !row.is_blank_from(self.header.len()) => {
                    Err("it has more cells than the header".into())
                }
                // A comment is passed over, but an id such as #7 is not one.
                Ok(true) => each(&row).or_else(|cause| row.is_comment().then_some(()).ok_or(cause)),
                Err(cause) => Err(cause.to_string()),
            };
            outcome.map_err(|cause| format!("line {}: {cause}", line_at(self.text, start)))?;
        }
    }
}

/// The number of the first line from `offset` on that is not empty. The reader's own count
/// stops before empty lines, and knows no line that ends in a lone carriage return.
fn line_at(text: &str, offset: usize) -> usize {
    let rest = text[offset..].trim_start_matches(['\r', '\n']);
    let before = &text[..text.len() - rest.len()];
    1 + before.matches(['\r', '\n']).count() - before.matches("\r\n").count()
}

/// The reader leaves the quotes on a cell that has a space before them.
fn bare(cell: &str) -> &str {
    cell.trim().trim_matches('"')
}

struct Row {
    cells: StringRecord,
    thousands: char,
}

impl Row {
    fn is_blank(&self) -> bool {
        self.is_blank_from(0)
    }

    fn is_blank_from(&self, index: usize) -> bool {
        (index..self.cells.len()).all(|index| bare(&self.cells[index]).is_empty())
    }

    fn is_comment(&self) -> bool {
        self.cells[0].starts_with('#') && self.is_blank_from(1)
    }

    fn cell(&self, column: Column) -> &str {
        bare(self.cells.get(column.index).unwrap_or_default())
    }

    fn number(&self, column: Column) -> Result<u64, String> {
        match self.cell(column) {
            "" => Err(format!("{} is missing", column.name)),
            cell => number::whole(cell, self.thousands)
                .map_err(|fault| format!("{} {} {fault}", column.name, quoted(cell))),
        }
    }

    fn bytes(&self, column: Column) -> Result<usize, String> {
        let bytes = self.number(column)?;
        let allowed = usize::try_from(bytes).ok().filter(|&b| b <= MAX_LIVE);
        allowed.ok_or_else(|| format!("size {bytes} is over the limit of {}", size(MAX_LIVE)))
    }
}
