use std::collections::HashMap;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use html_escape::encode_text;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use plimsoll_data::Image;
use plimsoll_nn::write_atomically;
use plimsoll_tensor::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::{Run, page};

const PAGE: &str = "index.html";
/// The page's rows as data, so that a resumed run keeps them.
const ROWS: &str = "index.json";
/// File systems allow 255 bytes, which leaves room for a short caption.
const LONGEST_NAME: usize = 255 - "_caption.png".len();

/// A folder with `index.html`, which shows rows of the pictures in its `images` folder.
#[derive(Debug)]
pub struct Gallery {
    folder: PathBuf,
    title: String,
    /// As HTML.
    charts: String,
    rows: Vec<Row>,
    /// Each row's place, by its name.
    places: HashMap<String, usize>,
    is_newest_first: bool,
    /// In lower case, each with the last number that it has had as a stem.
    claimed_names: HashMap<String, u64>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Row {
    name: String,
    heading: String,
    captions: Vec<String>,
}

impl Gallery {
    /// An empty gallery. Nothing is written yet.
    pub fn new(folder: impl Into<PathBuf>, title: impl Into<String>) -> Self {
        Self {
            folder: folder.into(),
            title: title.into(),
            charts: String::new(),
            rows: Vec::new(),
            places: HashMap::new(),
            is_newest_first: false,
            claimed_names: HashMap::new(),
        }
    }

    /// A gallery that goes on from the rows saved in this folder, if there are any.
    pub fn reopen(folder: impl Into<PathBuf>, title: impl Into<String>) -> Self {
        let mut gallery = Self::new(folder, title);
        // The pictures stay on disk either way, so a lost list is no reason to stop a run.
        let saved = fs::read(gallery.folder.join(ROWS))
            .ok()
            .and_then(|json| serde_json::from_slice(&json).ok());
        let rows: Vec<Row> = saved.unwrap_or_default();
        rows.into_iter().for_each(|row| gallery.put(row));
        gallery
    }

    /// Shows the rows from the last added to the first.
    #[must_use]
    pub fn newest_first(self) -> Self {
        Self {
            is_newest_first: true,
            ..self
        }
    }

    /// A name for a row that no earlier call has given: `stem`, or else `stem-2` and so on. The
    /// results for `a.jpg` and `old/A.png` must not overwrite each other, on any file system.
    /// A stem too long for a file's name is cut short.
    pub fn claim_name(&mut self, stem: &str) -> String {
        let stem = start_of(stem, LONGEST_NAME);
        let (mut name, stem_key) = (stem.to_owned(), stem.to_lowercase());
        let mut number = self.claimed_names.get(&stem_key).copied().unwrap_or(1);
        while self.claimed_names.contains_key(&name.to_lowercase()) {
            number += 1;
            let suffix = format!("-{number}");
            name = format!("{}{suffix}", start_of(stem, LONGEST_NAME - suffix.len()));
        }
        (self.claimed_names).extend([(name.to_lowercase(), 1), (stem_key, number)]);
        name
    }

    /// Writes each picture as `images/<name>_<caption>.png`, and adds them as a row. It takes
    /// the place of an earlier row of that name.
    pub fn add(&mut self, name: &str, heading: &str, pictures: &[(&str, Image)]) -> Result<()> {
        let images = self.folder.join("images");
        for (caption, picture) in pictures {
            let file = file_name(name, caption);
            if Path::new(&file).file_name() != Some(file.as_ref()) {
                return Err(Error::Input(format!("'{file}' is not a plain file name")));
            }
            picture.save(images.join(file))?;
        }
        let captions = pictures
            .iter()
            .map(|&(caption, _)| caption.into())
            .collect();
        self.put(Row {
            name: name.into(),
            heading: heading.into(),
            captions,
        });
        Ok(())
    }

    /// Puts a sentence on the run's memory and the curves of its `--log-dir`, as they are now, below the first row of pictures.
    pub fn show_curves(&mut self, run: &Run) {
        // A run that took no step knows nothing of what a step needs.
        let sentence = (run.last_split).map(|_| format!("<p>{}</p>\n", run.memory_in_a_sentence()));
        self.charts = format!(
            "<section>\n{}{}</section>\n",
            sentence.unwrap_or_default(),
            run.log.charts()
        );
    }

    /// Writes the page and returns its path.
    pub fn save(&self) -> Result<PathBuf> {
        write_atomically(&self.folder.join(ROWS), |out| {
            Ok(serde_json::to_writer(out, &self.rows)?)
        })?;
        let page = self.folder.join(PAGE);
        write_atomically(&page, |out| self.write_page(out))?;
        Ok(page)
    }

    fn put(&mut self, row: Row) {
        let place = *self
            .places
            .entry(row.name.clone())
            .or_insert(self.rows.len());
        match self.rows.get_mut(place) {
            Some(earlier) => *earlier = row,
            None => self.rows.push(row),
        }
    }

    fn write_page(&self, out: &mut dyn Write) -> io::Result<()> {
        page::write_head(out, &self.title)?;
        let mut rows: Vec<_> = self.rows.iter().collect();
        if self.is_newest_first {
            rows.reverse();
        }
        let (first, others) = rows.split_at(rows.len().min(1));
        first.iter().try_for_each(|row| row.write(out))?;
        out.write_all(self.charts.as_bytes())?;
        others.iter().try_for_each(|row| row.write(out))
    }
}

impl Row {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "<h2>{}</h2>", encode_text(&self.heading))?;
        for caption in &self.captions {
            let file = file_name(&self.name, caption);
            let link = format!("images/{}", utf8_percent_encode(&file, UNSAFE_IN_LINKS));
            let picture = format!(r#"<a href="{link}"><img src="{link}" alt="" loading=lazy></a>"#);
            writeln!(
                out,
                "<figure>{picture}<figcaption>{}</figcaption></figure>",
                encode_text(caption)
            )?;
        }
        Ok(())
    }
}

const UNSAFE_IN_LINKS: &percent_encoding::AsciiSet =
    &NON_ALPHANUMERIC.remove(b'.').remove(b'_').remove(b'-');

fn start_of(text: &str, bytes: usize) -> &str {
    let end = (0..=bytes).rfind(|&end| text.is_char_boundary(end));
    &text[..end.unwrap_or(0)]
}

fn file_name(row: &str, caption: &str) -> String {
    format!("{row}_{caption}.png")
}
