//! A host's variables as templates see them.

use std::{
    fmt,
    sync::{Arc, Mutex, PoisonError},
};

use minijinja::{
    Error, Value,
    value::{Enumerator, Object},
};

use super::{Failure, Scope, failure};

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("variables")
    }
}

impl Object for Scope {
    fn is_true(self: &Arc<Self>) -> bool {
        true
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.lookup(key.as_str()?, drop)
    }
}

/// One template's view of a scope.
#[derive(Debug)]
pub struct Context {
    scope: Scope,
    /// The variables that rest on an undefined one, each with the cause.
    cause: Mutex<Vec<(String, String)>>,
}

impl Context {
    pub fn new(scope: Scope) -> Arc<Self> {
        Arc::new(Self { scope, cause: Mutex::default() })
    }

    pub fn explain(&self, error: &Error) -> Failure {
        let causes = self.cause.lock().unwrap_or_else(PoisonError::into_inner);
        match failure(error) {
            Failure::Undefined(text) => match causes.iter().rfind(|(name, _)| text.contains(name)) {
                Some((name, cause)) => Failure::Undefined(format!("in `{name}`: {cause}")),
                None => Failure::Undefined(text),
            },
            other => other,
        }
    }
}

impl Object for Context {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let name = key.as_str()?;
        let keep = |cause| self.cause.lock().unwrap_or_else(PoisonError::into_inner).push((name.into(), cause));
        self.scope.lookup(name, keep)
    }
}

#[derive(Debug)]
pub struct HostVars(pub Scope);

impl Object for HostVars {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let host = self.0.engine.inventory.host_id(key.as_str()?)?;
        Some(Value::from_object(Scope { host, ..self.0.clone() }))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let engine = self.0.engine.clone();
        Enumerator::Iter(Box::new(
            (0..engine.inventory.hosts.len()).map(move |id| (&engine.inventory.hosts[id].name).into()),
        ))
    }
}
