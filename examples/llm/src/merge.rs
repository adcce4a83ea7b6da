//! `llm merge`.

use plimsoll::{Error, Result};

use crate::adapter::{self, Adapter};
use crate::args::MergeArgs;
use crate::pretrained::{COMPANIONS, Pretrained, WEIGHTS};

pub fn merge(args: &MergeArgs) -> Result<()> {
    if args.run.dry_run {
        return Err(Error::Input(
            "merge has no dry run; it holds one weight at a time, in tiles if need be".into(),
        ));
    }
    let pretrained = Pretrained::find(&args.source.model)?;
    let folder = args
        .source
        .adapter
        .as_deref()
        .expect("the flag is required");
    let adapter = Adapter::read(folder)?;
    // transformers would take these as part of the merged model.
    let mut foreign = COMPANIONS
        .into_iter()
        .chain([adapter::CONFIG])
        .filter(|name| pretrained.companions().all(|own| own != *name));
    if let Some(name) = foreign.find(|name| args.out.join(name).exists()) {
        return Err(Error::bad_file(
            &args.out,
            format_args!(
                "holds {name}, which does not belong with the merged model; --out needs another folder"
            ),
        ));
    }
    let run_args = pretrained.guard(&args.run, Some(&args.out))?;
    run_args
        .reading(adapter::files(Some(folder)))
        .writing([args.out.join(WEIGHTS)])
        .run(|run| {
            let model = pretrained.model(run.device())?;
            let lora = adapter.attach(&model)?;

            let mut is_saved = false;
            run.save(&args.out.join(WEIGHTS), |path| {
                lora.save_merged(&model, path).map(|()| is_saved = true)
            });
            for name in pretrained.companions().filter(|_| is_saved) {
                run.save(&args.out.join(name), |path| {
                    pretrained.write_companion(name, path)
                });
            }
            Ok(())
        })
}
