//! As much of the Kubernetes API as a rollout uses: objects that can be written, listed and watched. It has no pods.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::{Arc, Mutex},
};

use futures_util::stream;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use serde_json::{Value, json};
use tokio::sync::watch;
use tonic::body::Body;
use towline_common::lock;

const NODES: &str = "/api/v1/nodes";

#[derive(Default)]
pub struct Api {
    /// By path.
    objects: Mutex<BTreeMap<String, Value>>,
    /// Every change to a Node. The resource version is a place in this.
    events: watch::Sender<Vec<Bytes>>,
    /// The Nodes that exist and whose kubelet has started.
    pub ready: watch::Sender<BTreeSet<String>>,
}

impl Api {
    /// Fails while there is no such Node.
    pub fn mark_ready(&self, name: &str) -> bool {
        let (path, mut objects) = (format!("{NODES}/{name}"), lock(&self.objects));
        let exists = objects.contains_key(&path);
        if exists && self.ready.send_if_modified(|ready| ready.insert(name.into())) {
            self.write(&mut objects, path, json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}));
        }
        exists
    }

    pub async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map(|it| it.to_bytes()).unwrap_or_default();
        let (body, path) = (serde_json::from_slice::<Value>(&body).unwrap_or_default(), head.uri.path());
        let option = |key| head.uri.query()?.split('&').find_map(|it| it.strip_prefix(key));
        if option("watch=").is_some() {
            let from = option("resourceVersion=").and_then(|it| it.parse().ok()).filter(|_| path == NODES);
            return self.watch(from.unwrap_or(usize::MAX));
        }
        let mut objects = lock(&self.objects);
        let found = match head.method {
            Method::GET if ["/readyz", "/healthz", "/metrics"].iter().any(|it| path.ends_with(it)) => Some(json!("ok")),
            Method::GET if is_collection(path) => {
                let folder = format!("{path}/");
                let items = objects.range(folder.clone()..).take_while(|it| it.0.starts_with(&folder)).map(|it| it.1);
                let metadata = json!({"resourceVersion": self.events.borrow().len().to_string()});
                Some(json!({"metadata": metadata, "items": items.collect::<Vec<_>>()}))
            }
            Method::GET => objects.get(path).cloned(),
            Method::DELETE => objects.remove(path),
            // The caller has given up halfway.
            _ if !body.is_object() => None,
            Method::POST => {
                let path = format!("{path}/{}", body["metadata"]["name"].as_str().unwrap_or_default());
                Some(objects.get(&path).cloned().unwrap_or_else(|| self.write(&mut objects, path, body)))
            }
            _ => Some(self.write(&mut objects, path.into(), body)),
        };
        let status = if found.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
        let found = found.unwrap_or_else(|| json!({"status": "Failure", "reason": "NotFound", "code": 404}));
        let mut response = Response::new(Body::new(Full::new(Bytes::from(found.to_string()))));
        *response.status_mut() = status;
        response
    }

    fn write(&self, objects: &mut BTreeMap<String, Value>, path: String, patch: Value) -> Value {
        let is_node = path.starts_with(NODES);
        let object = objects.entry(path).or_default();
        merge(object, patch);
        if is_node {
            self.events.send_modify(|events| {
                merge(object, json!({"apiVersion": "v1", "kind": "Node"}));
                object["metadata"]["resourceVersion"] = (events.len() + 1).to_string().into();
                events.push(format!("{{\"type\":\"MODIFIED\",\"object\":{object}}}\n").into());
            });
        }
        object.clone()
    }

    fn watch(&self, from: usize) -> Response<Body> {
        let frames = stream::unfold((self.events.subscribe(), from), |(mut events, seen)| async move {
            let unseen = events.wait_for(|all| all.len() > seen).await.ok()?[seen..].to_vec();
            Some((Ok::<_, Infallible>(Frame::data(Bytes::from(unseen.concat()))), (events, seen + unseen.len())))
        });
        Response::new(Body::new(StreamBody::new(frames)))
    }
}

/// After `/api/v1` or `/apis/GROUP/VERSION`, a path is pairs of a resource and a name.
fn is_collection(path: &str) -> bool {
    path.split('/').skip(if path.starts_with("/api/") { 3 } else { 4 }).count() % 2 == 1
}

/// A JSON merge patch.
fn merge(target: &mut Value, patch: Value) {
    let Value::Object(entries) = patch else { return *target = patch };
    for (key, value) in entries {
        match value {
            Value::Null => drop(target.as_object_mut().map(|it| it.remove(&key))),
            value => merge(&mut target[key], value),
        }
    }
}
