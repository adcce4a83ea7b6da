//! Flags for what this program does not have. They are accepted so that existing scripts run.

use clap::Args;
use tracing::info;

#[derive(Debug, Args)]
pub struct UnusedArgs {
    #[command(flatten)]
    visdom: VisdomArgs,
    #[arg(long, hide = true)]
    use_wandb: bool,
    #[arg(long, hide = true)]
    wandb_project_name: Option<String>,
    #[arg(long, hide = true)]
    ntest: Option<u64>,
}

#[derive(Debug, Default, PartialEq, Args)]
struct VisdomArgs {
    #[arg(long, hide = true, allow_negative_numbers = true)]
    display_id: Option<i64>,
    #[arg(long, hide = true, allow_negative_numbers = true)]
    display_ncols: Option<i64>,
    #[arg(long, hide = true)]
    display_winsize: Option<u64>,
    #[arg(long, hide = true)]
    display_server: Option<String>,
    #[arg(long, hide = true)]
    display_env: Option<String>,
    #[arg(long, hide = true)]
    display_port: Option<u16>,
    #[arg(long, hide = true)]
    update_html_freq: Option<u64>,
}

impl UnusedArgs {
    pub fn note(&self) {
        if self.visdom != VisdomArgs::default() {
            info!("there is no Visdom display, so its flags do nothing; see the HTML page instead");
        }
        if self.use_wandb || self.wandb_project_name.is_some() {
            info!(
                "nothing is sent to Weights & Biases; training writes TensorBoard's files instead"
            );
        }
        if self.ntest.is_some() {
            info!("--ntest does nothing; use --num-test");
        }
    }
}
