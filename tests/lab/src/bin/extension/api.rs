//! What the extension answers.

use serde_json::{Value, json};
use towline_lab::DENIAL;

/// `user` is set only if the client has a certificate from the front-proxy CA.
pub fn answer(path: &str, user: Option<&str>, body: &[u8]) -> (u16, Value) {
    match (path, user) {
        ("/validate", _) => match serde_json::from_slice(body) {
            Ok(review) => (200, admit(&review)),
            Err(_) => failure(400, "the body is not JSON"),
        },
        (_, None) => failure(401, "a certificate from the front-proxy CA is required"),
        ("/apis/lab.test/v1", _) => (200, discovery()),
        ("/apis/lab.test/v1/widgets", Some(user)) => (200, widgets(user)),
        _ => failure(404, "not found"),
    }
}

fn admit(review: &Value) -> Value {
    let request = &review["request"];
    let mut response = json!({"uid": request["uid"], "allowed": true});
    if !request["object"]["metadata"]["labels"]["lab.test/deny"].is_null() {
        response["allowed"] = json!(false);
        response["status"] = json!({"code": 403, "message": DENIAL});
    }
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}

fn discovery() -> Value {
    let widgets = json!({
        "name": "widgets",
        "singularName": "widget",
        "kind": "Widget",
        "namespaced": false,
        "verbs": ["list"],
    });
    json!({
        "apiVersion": "v1",
        "kind": "APIResourceList",
        "groupVersion": "lab.test/v1",
        "resources": [widgets],
    })
}

fn widgets(user: &str) -> Value {
    let widget = json!({
        "apiVersion": "lab.test/v1",
        "kind": "Widget",
        "metadata": {"name": "sprocket"},
        "requestedBy": user,
    });
    json!({"apiVersion": "lab.test/v1", "kind": "WidgetList", "metadata": {}, "items": [widget]})
}

fn failure(code: u16, message: &str) -> (u16, Value) {
    let status = json!({
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": code,
        "message": message,
    });
    (code, status)
}
