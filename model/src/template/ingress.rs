//! `runtime.ingressHost` and `runtime.ingressAnnotations`: the Template's part of an Ingress.

use crate::{
    Path,
    api::Runtime,
    field::{Compiler, Field, Fields},
    syntax,
    wording::quoted,
};

#[derive(Debug)]
pub(crate) struct Template {
    pub host: Option<Field<String>>,
    pub annotations: Fields,
}

impl Template {
    pub fn compile(runtime: &Runtime, compiler: &mut Compiler) -> Self {
        Self {
            host: compiler.optional(Path::new("spec.runtime.ingressHost"), runtime.ingress_host.as_ref(), host),
            annotations: compiler
                .annotations(&Path::new("spec.runtime.ingressAnnotations"), &runtime.ingress_annotations),
        }
    }
}

pub(crate) fn host(text: &str) -> Result<String, String> {
    let name = text.strip_prefix("*.").unwrap_or(text);
    if syntax::subdomain(name).is_ok() && text.len() <= 253 && name.parse::<std::net::IpAddr>().is_err() {
        return Ok(text.to_owned());
    }
    Err(format!(
        "{} is not a host name; use one like shop.example.com, in lower case and without scheme or port",
        quoted(text)
    ))
}
