//! The flags of `stackgate serve`.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo};

use super::logging::LogFormat;
use crate::connection::Connection;
use crate::install::{self, OPS_PORT, Url, WEBHOOK_PORT};

const TLS: &str = "Certificates";
const AVAILABILITY: &str = "Staying up";

// The last of a repeated flag counts, so that the chart's `extraArgs` can override the Deployment's own.
#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Args {
    /// Where the webhook listens
    #[arg(long, value_name = "IP:PORT", default_value_t = (Ipv4Addr::UNSPECIFIED, WEBHOOK_PORT).into())]
    pub listen: SocketAddr,

    /// Where /healthz, /readyz and /metrics are served, without TLS
    #[arg(long, value_name = "IP:PORT", default_value_t = (Ipv4Addr::UNSPECIFIED, OPS_PORT).into())]
    pub ops_listen: SocketAddr,

    /// Stackgate's own namespace
    #[arg(long, short, default_value = install::DEFAULT_NAMESPACE, value_parser = install::parse_namespace)]
    pub namespace: String,

    /// The webhook's address when it runs outside the cluster, as given to `stackgate manifests`
    #[arg(long)]
    pub url: Option<Url>,

    /// Have the API server judge each rendered Deployment as a dry run
    #[arg(long, value_name = "BOOL", default_value_t = true, num_args = 0..=1, default_missing_value = "true", action = clap::ArgAction::Set)]
    pub preflight: bool,

    /// The directory on each node that holds hostPath volumes
    #[arg(long, value_name = "DIR", default_value = "/var/lib/stackgate", value_parser = install::parse_host_path_root)]
    pub host_path_root: String,

    /// How logs are written to stderr. The variable `RUST_LOG` sets their level
    #[arg(long, value_enum, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,

    /// Serve tls.crt and tls.key of this directory, and follow their changes [default: self-managed]
    #[arg(long, value_name = "DIR", help_heading = TLS)]
    pub tls_dir: Option<PathBuf>,

    /// Accept only callers with a certificate from a CA in this PEM file
    #[arg(long, value_name = "FILE", help_heading = TLS)]
    pub client_ca: Option<PathBuf>,

    /// The life of a self-managed CA, which is replaced after two thirds of it
    #[arg(long, value_name = "TIME", default_value = "365d", value_parser = lifetime, conflicts_with = "tls_dir", help_heading = TLS)]
    pub ca_lifetime: SignedDuration,

    /// The life of a self-managed serving certificate, which is replaced after two thirds of it
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = lifetime, conflicts_with = "tls_dir", help_heading = TLS)]
    pub leaf_lifetime: SignedDuration,

    /// How long a silent leader keeps the Lease. It renews five times as often
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = lease_duration, help_heading = AVAILABILITY)]
    pub lease_duration: Duration,

    /// How long to go on accepting connections after SIGTERM, while callers move away [default: 5s; 0s with --url]
    #[arg(long, value_name = "TIME", value_parser = shutdown_delay, help_heading = AVAILABILITY)]
    shutdown_delay: Option<Duration>,

    #[command(flatten)]
    pub connection: Connection,
}

impl Args {
    pub fn shutdown_delay(&self) -> Duration {
        // With `--url` there is no Service, and so no endpoint whose removal has to be waited for.
        self.shutdown_delay.unwrap_or(if self.url.is_some() { Duration::ZERO } else { Duration::from_secs(5) })
    }
}

fn lifetime(text: &str) -> Result<SignedDuration, String> {
    time(text, 3..=36_500 * 86_400, "3s to 36500d")
}

fn lease_duration(text: &str) -> Result<Duration, String> {
    time(text, 1..=3600, "1s to 1h").map(SignedDuration::unsigned_abs)
}

fn shutdown_delay(text: &str) -> Result<Duration, String> {
    time(text, 0..=3600, "0s to 1h").map(SignedDuration::unsigned_abs)
}

fn time(text: &str, seconds: RangeInclusive<i64>, range: &str) -> Result<SignedDuration, String> {
    let time = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let time = time.ok().filter(|time| !time.is_negative() && seconds.contains(&time.as_secs()));
    time.ok_or_else(|| format!("it must be a time from {range}, with a unit: ms, s, m, h or d"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_needs_a_unit_and_must_be_in_range() {
        assert_eq!(lifetime("2d"), Ok(SignedDuration::from_hours(48)));
        assert_eq!(shutdown_delay("1m30s"), Ok(Duration::from_secs(90)));
        for wrong in ["5", "", "-500ms", "2h", "1y"] {
            let expected = "it must be a time from 0s to 1h, with a unit: ms, s, m, h or d";
            assert_eq!(shutdown_delay(wrong).unwrap_err(), expected, "{wrong}");
        }
    }
}
