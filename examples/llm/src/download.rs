//! Fetching a model into Hugging Face's cache, which its other tools share.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::{env, fs};

use hf_hub::Cache;
use hf_hub::api::sync::{ApiBuilder, ApiError};
use plimsoll::{Error, Result};
use tracing::info;

use crate::config::Config;
use crate::folder::Settings;
use crate::pretrained::{COMPANIONS, CONFIG, INDEX, WEIGHTS};

const RETRIES: usize = 3;

/// The model's folder. One that is all in the cache needs no network.
pub fn model(name: &str) -> Result<PathBuf> {
    let cache = env::var_os("HF_HUB_CACHE")
        .map_or_else(Cache::from_env, |folder| Cache::new(folder.into()));
    let token = env::var("HF_TOKEN")
        .ok()
        .filter(|token| !token.is_empty())
        .or_else(|| Cache::from_env().token());
    let builder = ApiBuilder::from_env()
        .with_cache_dir(cache.path().clone())
        .with_token(token);
    let api = builder
        .with_retries(RETRIES)
        .with_progress(io::stderr().is_terminal())
        .build();
    let repo = api
        .map_err(|cause| failure(name, CONFIG, &cause))?
        .model(name.into());
    let get = |file: &str| repo.get(file).map_err(|cause| failure(name, file, &cause));
    let get_if_any = |file: &str| match repo.get(file) {
        Err(cause) if status(&cause) == Some(404) => Ok(None),
        found => found.map(Some).map_err(|cause| failure(name, file, &cause)),
    };

    let config = get(CONFIG)?;
    // What cannot be run is refused before its weights come.
    Config::read(&config)?;
    let folder = config.with_file_name("");
    // The cache has no word for a file that the model lacks but for an empty one of that name here.
    let lacking = folder
        .join("../../.no_exist")
        .join(folder.file_name().unwrap_or_default());
    let get_once = |file: &str| match lacking.join(file).exists() {
        true => Ok(None),
        false => get_if_any(file).inspect(|found| {
            if found.is_none() {
                let _ =
                    fs::create_dir_all(&lacking).and_then(|()| fs::write(lacking.join(file), ""));
            }
        }),
    };
    let mut paths = Vec::new();
    for file in COMPANIONS {
        paths.extend(get_once(file)?);
    }
    let shards = match folder
        .join(WEIGHTS)
        .exists()
        .then_some(Ok(None))
        .unwrap_or_else(|| get_once(INDEX))?
    {
        Some(index) => Settings::read(&index)?
            .require::<BTreeMap<String, String>>("weight_map")?
            .into_values()
            .collect(),
        None => BTreeSet::from([WEIGHTS.to_owned()]),
    };
    for shard in &shards {
        if shard.contains(['/', '\\']) {
            return Err(Error::Input(format!(
                "{name}: its shard {shard:?} is outside its folder"
            )));
        }
        if !folder.join(shard).exists() {
            info!("downloading {shard} of {name}");
        }
        paths.push(get(shard)?);
    }
    match paths.iter().all(|path| path.starts_with(&folder)) {
        true => Ok(folder),
        false => Err(Error::Input(format!(
            "{name} has changed since part of it was downloaded; run this again"
        ))),
    }
}

fn status(cause: &ApiError) -> Option<u16> {
    match cause {
        ApiError::RequestError(error) => match **error {
            ureq::Error::Status(status, _) => Some(status),
            ureq::Error::Transport(_) => None,
        },
        _ => None,
    }
}

fn failure(name: &str, file: &str, cause: &ApiError) -> Error {
    match status(cause) {
        Some(401 | 403 | 404) => Error::Input(format!(
            "there is no folder {name}, and Hugging Face does not give its {file} ({cause}); check the name, and for a gated model accept its terms and set HF_TOKEN"
        )),
        _ => Error::from(io::Error::other(cause.to_string())).context(format_args!(
            "there is no folder {name}, and its {file} cannot be downloaded"
        )),
    }
}
