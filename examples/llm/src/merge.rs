//! `llm merge`.

use plimsoll::Result;

use crate::adapter::{self, Adapter};
use crate::args::MergeArgs;
use crate::pretrained::{Pretrained, WEIGHTS};

pub fn merge(args: &MergeArgs) -> Result<()> {
    let pretrained = Pretrained::find(&args.source.model)?;
    let folder = args
        .source
        .adapter
        .as_deref()
        .expect("the flag is required");
    let adapter = Adapter::read(folder)?;
    let run_args = pretrained.guard(&args.run, Some(&args.out))?;
    run_args
        .reading(adapter::files(Some(folder)))
        .writing([args.out.join(WEIGHTS)])
        .run(|run| {
            let model = pretrained.model(run.device())?;
            let lora = adapter.attach(&model)?;
            if args.run.dry_run {
                return Ok(());
            }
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
