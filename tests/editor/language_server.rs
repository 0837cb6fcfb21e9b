//! yaml-language-server, driven as an editor drives it.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

const PACKAGE: &str = "yaml-language-server@2.0.0";
/// Marks the cursor in a document.
pub const CURSOR: char = '|';

pub struct LanguageServer {
    process: Child,
    output: BufReader<ChildStdout>,
    settings: Value,
    documents: usize,
}

impl LanguageServer {
    pub fn start(schema: &Path) -> Self {
        let mut command = Command::new("npm");
        command.args(["exec", "--yes", "--package", PACKAGE, "--", "yaml-language-server", "--stdio"]);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("npm is on PATH");
        let output = BufReader::new(process.stdout.take().unwrap());
        // The catalogues of schemas are on the internet.
        let settings = json!({
            "schemas": {schema.to_str().unwrap(): "*.yaml"}, "validate": true, "completion": true, "yamlVersion": "1.1",
            "schemaStore": {"enable": false}, "kubernetesCRDStore": {"enable": false},
        });
        let mut server = Self { process, output, settings, documents: 0 };
        server
            .request("initialize", &json!({"processId": null, "capabilities": {"workspace": {"configuration": true}}}));
        server.send(json!({"method": "initialized", "params": {}}));
        server.receive(|message| message["method"] == "workspace/configuration");
        server
    }

    /// The messages that an editor would show for a document.
    pub fn problems(&mut self, text: &str) -> Vec<String> {
        let uri = self.open(text);
        let published = self.receive(|message| message["params"]["uri"] == uri);
        strings(&published["params"]["diagnostics"], "message")
    }

    /// What an editor would offer at the cursor.
    pub fn completions(&mut self, text: &str) -> Vec<String> {
        let (before, _) = text.split_once(CURSOR).expect("a cursor");
        let lines: Vec<&str> = before.split('\n').collect();
        let position = json!({"line": lines.len() - 1, "character": lines[lines.len() - 1].len()});
        let uri = self.open(&text.replace(CURSOR, ""));
        let answer =
            self.request("textDocument/completion", &json!({"textDocument": {"uri": uri}, "position": position}));
        strings(&answer["items"], "label")
    }

    fn open(&mut self, text: &str) -> String {
        self.documents += 1;
        let uri = format!("file:///document-{}.yaml", self.documents);
        let document = json!({"uri": uri, "languageId": "yaml", "version": 1, "text": text});
        self.send(json!({"method": "textDocument/didOpen", "params": {"textDocument": document}}));
        uri
    }

    fn request(&mut self, method: &str, params: &Value) -> Value {
        self.send(json!({"id": method, "method": method, "params": params}));
        self.receive(|message| message["id"] == method)["result"].take()
    }

    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        let body = message.to_string();
        write!(self.process.stdin.as_ref().unwrap(), "Content-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    }

    /// Answers the server's own requests until it sends a message that is wanted.
    fn receive(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            let message = self.read();
            if message["method"].is_string() && !message["id"].is_null() {
                let setting = |item: &Value| if item["section"] == "yaml" { self.settings.clone() } else { json!({}) };
                let settings: Vec<Value> =
                    message["params"]["items"].as_array().into_iter().flatten().map(setting).collect();
                self.send(json!({"id": message["id"], "result": settings}));
            }
            if is_wanted(&message) {
                return message;
            }
        }
    }

    fn read(&mut self) -> Value {
        let headers = (&mut self.output).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let length = headers.filter_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok()).last();
        let mut body = vec![0; length.expect("yaml-language-server is running")];
        self.output.read_exact(&mut body).unwrap();
        serde_json::from_slice(&body).unwrap()
    }
}

/// The server ends when its input does.
impl Drop for LanguageServer {
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        drop(self.process.wait());
    }
}

fn strings(list: &Value, field: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap().to_owned()).collect()
}
