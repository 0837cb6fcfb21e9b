//! The layouts of a schema file: our own, and one for each kubernetes-graphql-gateway.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use pem::Pem;
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::definitions::{Definitions, Schemas, from_bare_references, to_bare_references};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// `definitions` alone
    #[default]
    Definitions,
    /// `definitions` and `x-cluster-metadata`, for openmfp's kubernetes-graphql-gateway
    Openmfp,
    /// `components.schemas` and `x-cluster-metadata`, for platform-mesh's kubernetes-graphql-gateway
    PlatformMesh,
}

// The fields of these types are in alphabetical order, because all keys in a file are sorted.

#[derive(Default, Serialize, Deserialize)]
struct File {
    #[serde(skip_serializing_if = "Option::is_none")]
    components: Option<Components>,
    #[serde(skip_serializing_if = "Option::is_none")]
    definitions: Option<Schemas>,
    #[serde(rename = "x-cluster-metadata", skip_serializing_if = "Option::is_none", skip_deserializing)]
    metadata: Option<ClusterMetadata>,
}

#[derive(Serialize, Deserialize)]
struct Components {
    schemas: Schemas,
}

/// How the gateway reaches the cluster.
#[derive(Clone, Default, Serialize)]
struct ClusterMetadata {
    #[serde(skip_serializing_if = "Option::is_none")]
    auth: Option<Auth>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ca: Option<Ca>,
    host: String,
}

#[derive(Clone, Serialize)]
struct Auth {
    /// The kubeconfig, in base64.
    kubeconfig: String,
    #[serde(rename = "type")]
    type_: &'static str,
}

#[derive(Clone, Serialize)]
struct Ca {
    /// PEM, in base64.
    data: String,
}

#[derive(Default)]
pub struct Encoder {
    format: Format,
    metadata: ClusterMetadata,
}

impl Encoder {
    /// Takes the server's address and CA from the exporter's own `config`, but never its credentials.
    pub fn new(format: Format, config: &kube::Config, gateway_kubeconfig: Option<&Path>) -> Result<Self> {
        if format == Format::Definitions {
            ensure!(gateway_kubeconfig.is_none(), "--gateway-kubeconfig needs --format openmfp or platform-mesh");
            return Ok(Self::default());
        }
        let host = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let mut metadata = ClusterMetadata { auth: None, ca: None, host };
        if let Some(certificates) = &config.root_cert {
            let blocks: Vec<Pem> = certificates.iter().map(|der| Pem::new("CERTIFICATE", der.clone())).collect();
            metadata.ca = Some(Ca { data: BASE64.encode(pem::encode_many(&blocks)) });
        } else {
            warn!("the kubeconfig names no CA, so the gateway will not verify the API server's certificate");
        }
        if let Some(path) = gateway_kubeconfig {
            let kubeconfig = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            metadata.auth = Some(Auth { kubeconfig: BASE64.encode(kubeconfig), type_: "kubeconfig" });
        } else {
            warn!("without --gateway-kubeconfig, the gateway's own requests to the API server are anonymous");
        }
        Ok(Self { format, metadata })
    }

    pub fn has_credentials(&self) -> bool {
        self.metadata.auth.is_some()
    }

    /// The bytes of a cluster's file. `prefix` is the cluster's path on the server, such as `/clusters/root`.
    pub fn encode(&self, definitions: Definitions, prefix: &str) -> serde_json::Result<Vec<u8>> {
        let mut schemas = definitions.into_schemas();
        for schema in schemas.values_mut() {
            if self.format == Format::PlatformMesh {
                to_bare_references(schema);
            }
            schema.sort_all_objects();
        }
        let mut metadata = self.metadata.clone();
        metadata.host.push_str(prefix);
        let file = match self.format {
            Format::Definitions => File { definitions: Some(schemas), ..File::default() },
            Format::Openmfp => File { components: None, definitions: Some(schemas), metadata: Some(metadata) },
            Format::PlatformMesh => {
                File { components: Some(Components { schemas }), definitions: None, metadata: Some(metadata) }
            }
        };
        let mut bytes = serde_json::to_vec(&file)?;
        bytes.push(b'\n');
        Ok(bytes)
    }
}

/// Reads a file of any format. Returns `None` if it holds no schemas.
pub fn decode(bytes: &[u8]) -> Option<Definitions> {
    let file: File = serde_json::from_slice(bytes).ok()?;
    if let Some(schemas) = file.definitions {
        return Some(schemas.into());
    }
    let mut schemas = file.components?.schemas;
    schemas.values_mut().for_each(from_bare_references);
    Some(schemas.into())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn every_format_reads_back_as_the_same_definitions_and_names_its_workspace() {
        let reference = json!({"$ref": "#/definitions/b~1c"});
        let schemas = json!({"a": {"items": reference, "allOf": [reference, {"type": "object"}]}, "b/c": {}});
        let config = kube::Config::new("https://kcp.test:6443/".parse().unwrap());
        for (format, host) in [
            (Format::Definitions, None),
            (Format::Openmfp, Some("https://kcp.test:6443/clusters/2x9f")),
            (Format::PlatformMesh, Some("https://kcp.test:6443/clusters/2x9f")),
        ] {
            let definitions = serde_json::from_value::<Schemas>(schemas.clone()).unwrap().into();
            let bytes = Encoder::new(format, &config, None).unwrap().encode(definitions, "/clusters/2x9f").unwrap();
            let file: Value = serde_json::from_slice(&bytes).unwrap();
            assert_eq!(file["x-cluster-metadata"]["host"].as_str(), host);
            assert_eq!(json!(decode(&bytes).unwrap().into_schemas()), schemas, "{format:?}");
        }
    }

    #[test]
    fn other_json_is_no_schema_file() {
        assert!(decode(br#"{"notes": {}}"#).is_none());
    }
}
