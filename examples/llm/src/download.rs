//! Fetching a model into Hugging Face's cache, which its other tools share.
//!
//! `hf-hub` finds the cache and the token. Its small client fails on mirrors that describe a file only
//! when asked by `HEAD`, and its large one would double the build, so the transfers are here.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hf_hub::{Cache, Repo};
use indicatif::{ProgressBar, ProgressStyle};
use plimsoll::{Error, Result};
use ureq::{Agent, AgentBuilder, RedirectAuthHeaders, Request};

use crate::config::Config;
use crate::folder::Settings;
use crate::pretrained::{COMPANIONS, CONFIG, INDEX, WEIGHTS};

const TRIES: usize = 4;
const PATIENCE: Duration = Duration::from_secs(300);

struct Hub<'a> {
    name: &'a str,
    agent: Agent,
    token: Option<String>,
}

/// The model's folder. One that is all in the cache needs no network.
pub fn model(name: &str) -> Result<PathBuf> {
    let cache = env::var_os("HF_HUB_CACHE")
        .map_or_else(Cache::from_env, |folder| Cache::new(folder.into()));
    let token = env::var("HF_TOKEN").ok().filter(|token| !token.is_empty());
    let agent = AgentBuilder::new()
        .try_proxy_from_env(true)
        .timeout_read(PATIENCE);
    let hub = Hub {
        name,
        agent: agent
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .build(),
        token: token.or_else(|| Cache::from_env().token()),
    };
    let repo = cache.model(name.into());
    let cached = repo
        .get(CONFIG)
        .and_then(|config| Some(config.parent()?.file_name()?.to_str()?.to_owned()));
    let commit = cached.map_or_else(|| hub.latest_commit(), Ok)?;
    let root = cache.path().join(Repo::model(name.into()).folder_name());
    // An empty file in the second says that the model has none of that name.
    let [folder, lacking] = ["snapshots", ".no_exist"].map(|kind| root.join(kind).join(&commit));
    let create = |folder: &Path| {
        fs::create_dir_all(folder).map_err(|cause| Error::cannot_write(folder, cause))
    };
    let has = |file: &str| -> Result<bool> {
        if folder.join(file).exists() || lacking.join(file).exists() {
            return Ok(folder.join(file).exists());
        }
        create(&folder).and_then(|()| create(&lacking))?;
        let is_found = hub.fetch(&commit, file, &folder)?;
        if !is_found {
            fs::write(lacking.join(file), "")?;
        }
        Ok(is_found)
    };
    let require = |file: &str| match !file.contains(['/', '\\']) && has(file)? {
        true => Ok(folder.join(file)),
        false => Err(Error::Input(format!("{name} has no {file}"))),
    };

    // What cannot be run is refused before its weights come.
    Config::read(&require(CONFIG)?)?;
    if repo.get(CONFIG).is_none() {
        repo.create_ref(&commit)?;
    }
    COMPANIONS
        .into_iter()
        .try_for_each(|file| has(file).map(drop))?;
    if !has(WEIGHTS)? {
        let shards: BTreeMap<String, String> =
            Settings::read(&require(INDEX)?)?.require("weight_map")?;
        BTreeSet::from_iter(shards.values())
            .into_iter()
            .try_for_each(|shard| require(shard).map(drop))?;
    }
    Ok(folder)
}

impl Hub<'_> {
    fn request(&self, method: &str, revision: &str, file: &str) -> Request {
        let endpoint = env::var("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let url = format!(
            "{}/{}/resolve/{revision}/{file}",
            endpoint.trim_end_matches('/'),
            self.name
        );
        let request = self
            .agent
            .request(method, &url)
            .set("Accept-Encoding", "identity");
        (self.token.iter()).fold(request, |request, token| {
            request.set("Authorization", &format!("Bearer {token}"))
        })
    }

    fn latest_commit(&self) -> Result<String> {
        let response = self
            .request("HEAD", "main", CONFIG)
            .call()
            .map_err(|cause| self.failure(CONFIG, cause))?;
        let commit = response
            .header("X-Repo-Commit")
            .filter(|commit| commit.chars().all(|it| it.is_ascii_hexdigit()));
        commit.map(String::from).ok_or_else(|| {
            self.failure(
                CONFIG,
                io::Error::other("the server names no commit").into(),
            )
        })
    }

    /// Whether the model has the file. A download that was broken off goes on where it stopped.
    fn fetch(&self, commit: &str, file: &str, folder: &Path) -> Result<bool> {
        let (path, part_path) = (folder.join(file), folder.join(format!("{file}.part")));
        let unwritable = |cause| Error::cannot_write(&path, cause);
        let part = File::options()
            .create(true)
            .append(true)
            .open(&part_path)
            .map_err(unwritable)?;
        // Another run may be fetching it.
        part.lock().map_err(unwritable)?;
        let mut tries = 1..TRIES;
        while !path.exists() {
            match self.transfer(commit, file, &part).map_err(|cause| *cause) {
                Ok(()) => part
                    .sync_all()
                    .and_then(|()| fs::rename(&part_path, &path))
                    .map_err(unwritable)?,
                Err(ureq::Error::Status(404, _)) => break,
                Err(ureq::Error::Status(416, _)) if tries.next().is_some() => {
                    part.set_len(0).map_err(unwritable)?
                }
                Err(ureq::Error::Transport(_) | ureq::Error::Status(500.., _))
                    if tries.next().is_some() => {}
                Err(cause) => return Err(self.failure(file, cause)),
            }
        }
        let _ = fs::remove_file(&part_path);
        Ok(path.exists())
    }

    fn transfer(&self, commit: &str, file: &str, mut part: &File) -> Result<(), Box<ureq::Error>> {
        let (failed, mut request) = (
            |cause: io::Error| Box::new(cause.into()),
            self.request("GET", commit, file),
        );
        let mut done = part.metadata().map_err(failed)?.len();
        if done > 0 {
            request = request.set("Range", &format!("bytes={done}-"));
        }
        let response = request.call()?;
        if response.status() != 206 {
            done = part.set_len(0).map(|()| 0).map_err(failed)?;
        }
        let rest = response
            .header("Content-Length")
            .and_then(|len| len.parse().ok())
            .unwrap_or(0_u64);
        let style =
            ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}  {eta} left")
                .expect("the template is valid");
        let bar = ProgressBar::new(done.saturating_add(rest))
            .with_style(style)
            .with_message(file.to_owned())
            .with_position(done);
        io::copy(&mut bar.wrap_read(response.into_reader()), &mut part)
            .map(drop)
            .map_err(failed)
    }

    fn failure(&self, file: &str, cause: ureq::Error) -> Error {
        let name = self.name;
        match cause {
            ureq::Error::Status(status @ (401 | 403 | 404), _) => Error::Input(format!(
                "there is no folder {name}, and Hugging Face does not give its {file} (status {status}); check the name, and for a gated model accept its terms and set HF_TOKEN"
            )),
            _ => Error::from(io::Error::other(cause.to_string())).context(format_args!(
                "there is no folder {name}, and its {file} cannot be downloaded"
            )),
        }
    }
}
