//! The command line, which is that of the authors' PyTorch program.

mod flags;
mod unused;
mod values;

use std::ffi::OsString;

use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory, Parser};
use plimsoll::{Error, Result};

use crate::demo;
pub use flags::*;
pub use values::*;

const PIX2PIX_FLAGS: &[&str] = &["--norm=batch", "--netG=unet_256", "--dropout"];
const PIX2PIX_TRAIN_FLAGS: &[&str] = &["--gan-mode=vanilla", "--pool-size=0"];

/// CycleGAN learns to turn pictures of one kind into another from two folders of unpaired examples,
/// and pix2pix from pairs.
///
/// Flags may be written with - or _.
#[derive(Debug, Parser)]
#[command(name = "cyclegan", version, args_override_self = true)]
pub enum Command {
    /// Train. Without --dataroot, run a small demonstration on generated pictures
    Train(Box<TrainArgs>),
    /// Translate pictures with trained weights
    Test(Box<TestArgs>),
}

impl Command {
    pub fn from_command_line() -> Result<Self> {
        let mut words: Vec<_> = std::env::args_os().map(with_hyphens).collect();
        // They go before the user's own flags, which override them.
        let presets = Self::parse_from(&words).presets();
        let given = given_flags(&Self::command().get_matches_from(&words));
        words.splice(2..2, presets.into_iter().map(OsString::from));
        let mut command = Self::parse_from(&words);
        let common = match &mut command {
            Self::Train(args) => &mut args.common,
            Self::Test(args) => {
                args.given = given;
                &mut args.common
            }
        };
        if !common.suffix.is_empty() {
            let suffix = with_values(&common.suffix, &Self::command().get_matches_from(words))?;
            common.name = format!("{}_{suffix}", common.name);
        }
        Ok(command)
    }

    /// The model's own defaults, then the demonstration's.
    fn presets(&self) -> Vec<&'static str> {
        let (common, is_training) = match self {
            Self::Train(args) => (&args.common, true),
            Self::Test(args) => (&args.common, false),
        };
        let is_demo = common.dataroot.is_none();
        let is_pix2pix = common.model == ModelKind::Pix2Pix;
        let groups = [
            (is_training, &["--load-size=286"][..]),
            (common.model == ModelKind::OneGenerator, &["--dropout"]),
            (is_pix2pix, PIX2PIX_FLAGS),
            (is_pix2pix && is_training, PIX2PIX_TRAIN_FLAGS),
            (is_demo, demo::FLAGS),
            (is_demo && is_training, demo::TRAIN_FLAGS),
            (is_demo && is_pix2pix, demo::PIX2PIX_FLAGS),
            (
                is_demo && is_pix2pix && is_training,
                demo::PIX2PIX_TRAIN_FLAGS,
            ),
        ];
        let chosen = groups.into_iter().filter(|&(applies, _)| applies);
        chosen.flat_map(|(_, flags)| flags).copied().collect()
    }
}

fn given_flags(matches: &ArgMatches) -> Vec<String> {
    let flags = matches.subcommand().map_or(matches, |(_, flags)| flags);
    let is_given = |id: &String| flags.value_source(id) == Some(ValueSource::CommandLine);
    flags
        .ids()
        .map(ToString::to_string)
        .filter(is_given)
        .collect()
}

fn with_hyphens(word: OsString) -> OsString {
    let Some(flag) = word.to_str().filter(|word| word.starts_with("--")) else {
        return word;
    };
    let (name, value) = flag.split_at(flag.find('=').unwrap_or(flag.len()));
    (name.replace('_', "-") + value).into()
}

/// `template` with each `{flag}` replaced by that flag's value.
fn with_values(template: &str, matches: &ArgMatches) -> Result<String> {
    let value_of = |flag: &str| {
        let (name, matches) = matches.subcommand()?;
        let command = Command::command();
        let mut flags = command.find_subcommand(name)?.get_arguments();
        let flag = flags.find(|known| known.get_long() == Some(&flag.replace('_', "-")))?;
        Some(
            matches
                .get_raw(flag.get_id().as_str())?
                .next_back()?
                .to_string_lossy(),
        )
    };
    let mut parts = template.split('{');
    let start = parts.next().unwrap_or_default().to_owned();
    parts.try_fold(start, |text, part| {
        let filled = part.split_once('}').and_then(|(flag, rest)| {
            let value =
                value_of(flag).or_else(|| value_of("crop_size").filter(|_| flag == "load_size"))?;
            Some(format!("{text}{value}{rest}"))
        });
        filled.ok_or_else(|| {
            Error::Input(format!(
                "--suffix has {{{part}, which names no flag with a value"
            ))
        })
    })
}
