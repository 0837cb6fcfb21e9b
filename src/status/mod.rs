//! `stackgate status`: what is ready, and what the rest waits for.

mod draw;
mod objects;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use stackgate_model::{Kind, syntax};
use tokio::time::{Instant, timeout, timeout_at};

use self::objects::Objects;
use crate::connection::Connection;
use crate::output::{Format, causes, print, wants_colour};

/// Changes within this time are drawn together.
const FRAME: Duration = Duration::from_millis(200);
const FIRST_ANSWER: Duration = Duration::from_mins(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    /// A Stack, or a namespace whose Components stand alone [default: the context's namespace, or else all]
    stack: Option<String>,

    /// The same as STACK, since a Stack is named like its namespace
    #[arg(short, long, value_name = "NAME", conflicts_with = "stack")]
    namespace: Option<String>,

    /// Show all Stacks, whichever namespace the context names
    #[arg(short = 'A', long, conflicts_with_all = ["stack", "namespace"])]
    all_namespaces: bool,

    /// Draw it again whenever it changes
    #[arg(short, long)]
    watch: bool,

    /// With --watch, JSON is one line for each change
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,

    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let client = args.connection.client().await?;
    let mut stack = args.stack.or(args.namespace);
    // Tools write `default` into a context for which nobody has chosen a namespace.
    if stack.is_none() && !args.all_namespaces {
        stack = args.connection.context_namespace()?.filter(|namespace| namespace != "default");
    }
    if let Some(name) = &stack {
        syntax::dns_label(name).map_err(|why| anyhow!("no Stack can have this name: {why}"))?;
    }
    let mut objects = Objects::follow(&client, stack.as_deref());
    timeout(FIRST_ANSWER, objects.list()).await.map_err(|_| anyhow!("the cluster does not answer"))??;
    if args.watch {
        return watch(objects, args.output).await;
    }
    let tree = objects.tree();
    if tree.stacks.is_empty()
        && let Some(name) = stack
    {
        if objects.forbidden().contains(&Kind::Stack) {
            bail!("found no Component in namespace {name:?}; it may have a Stack, but you may not read it");
        }
        bail!("found no Stack {name:?}, and no Component in that namespace; `stackgate status -A` shows all");
    }
    print(&match args.output {
        Format::Text => draw::draw(&tree, wants_colour(&io::stdout())),
        Format::Json => serde_json::to_string_pretty(&tree)? + "\n",
    })?;
    Ok(ExitCode::SUCCESS)
}

async fn watch(mut objects: Objects, format: Format) -> Result<ExitCode> {
    let mut shown = String::new();
    loop {
        let tree = objects.tree();
        let frame = match format {
            Format::Json => serde_json::to_string(&tree)?,
            Format::Text if io::stdout().is_terminal() => {
                format!("{CLEAR_SCREEN}{}", draw::draw(&tree, wants_colour(&io::stdout())))
            }
            Format::Text => draw::draw(&tree, wants_colour(&io::stdout())),
        };
        if frame != shown {
            // Unlike `print`, this fails once the reader has left, which ends the watch.
            writeln!(io::stdout(), "{frame}")?;
            shown = frame;
        }
        let mut change = Ok(objects.next().await);
        let end = Instant::now() + FRAME;
        while let Ok(result) = change {
            if let Err(error) = result {
                writeln!(io::stderr(), "warning: {}; trying again", causes(error.as_ref()))?;
            }
            change = timeout_at(end, objects.next()).await;
        }
    }
}
