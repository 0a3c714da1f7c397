//! The lookups that only read. Any other is refused.

use minijinja::{
    Environment, Error, ErrorKind, State, Value,
    value::{Rest, ValueOrKwargs},
};
use towline_plan::{Version, catalogue, spec::Reference};

use super::{
    Scope,
    filters::{invalid, text},
};
use crate::{inventory::text_of, secret};

/// The variable through which a function reaches its scope.
pub const SCOPE: &str = "towline_scope";

pub fn add(jinja: &mut Environment) {
    jinja.add_function("lookup", |state: &State, plugin: &str, terms: Rest<ValueOrKwargs>| {
        let mut values = query(state, plugin, &terms)?;
        let texts: Option<Vec<_>> = values.iter().map(Value::as_str).collect();
        Ok::<Value, Error>(match texts {
            Some(texts) => texts.join(",").into(),
            None if values.len() == 1 => values.remove(0),
            None => values.into_iter().collect(),
        })
    });
    for name in ["query", "q"] {
        jinja.add_function(name, |state: &State, plugin: &str, terms: Rest<ValueOrKwargs>| {
            query(state, plugin, &terms).map(Value::from_iter)
        });
    }
    jinja.add_function("undef", |_: Rest<ValueOrKwargs>| Value::from(()));
    jinja.add_function("towline_release", release);
}

fn query(state: &State, plugin: &str, arguments: &[ValueOrKwargs]) -> Result<Vec<Value>, Error> {
    let scope = state.lookup(SCOPE).and_then(|it| it.downcast_object::<Scope>()).ok_or_else(|| invalid("no host"))?;
    let (options, terms): (Vec<_>, Vec<_>) =
        arguments.iter().map(|it| it.clone().into_value()).partition(Value::is_kwargs);
    let default = options.first().and_then(|it| it.get_attr("default").ok()).filter(|it| !it.is_undefined());
    let one = |term: &String| match plugin.trim_start_matches("ansible.builtin.") {
        "env" if scope.in_secret || secret::is_secret_name(term) => {
            Ok(secret::seal(&Reference::Env(term.clone())).into())
        }
        "env" => Ok(scope.engine.environment.get(term).map(Value::from).or(default.clone()).unwrap_or("".into())),
        "vars" => scope
            .lookup(term, drop)
            .or(default.clone())
            .ok_or_else(|| Error::new(ErrorKind::UndefinedError, format!("`{term}` is undefined"))),
        "file" => file(&scope, term),
        _ => Err(invalid(format!("Towline does not run the lookup {plugin:?}; it has env, file and vars"))),
    };
    terms.iter().map(|term| one(&text(term)?.to_owned())).collect()
}

/// Only the inventory's own files are copied into a spec. Any other may be private, so it is treated as a secret.
fn file(scope: &Scope, name: &str) -> Result<Value, Error> {
    let directory = &scope.engine.inventory.directory;
    let path = directory.join(name);
    let is_private = secret::is_secret_name(&path.file_stem().unwrap_or_default().to_string_lossy())
        || path
            .canonicalize()
            .is_ok_and(|it| !it.starts_with(directory) || it.starts_with(directory.join("credentials")));
    if scope.in_secret || is_private {
        return Ok(secret::seal(&Reference::File(path.to_string_lossy().into())).into());
    }
    text_of(&path).map(|text| text.trim_end().into()).map_err(|error| invalid(format!("{error:#}")))
}

/// What Towline would install, which stands in for Kubespray's default versions in download addresses.
fn release(product: &str, kubernetes: Option<&str>) -> String {
    let version = kubernetes.and_then(|it| it.parse::<Version>().ok()).unwrap_or(catalogue::NEWEST);
    let companions = catalogue::companions_of(version).unwrap_or(&catalogue::MINORS[0]);
    let tag = |image: &str| image.rsplit(':').next().unwrap_or_default().trim_start_matches('v').to_owned();
    match product {
        "etcd" => companions.etcd.to_string(),
        "containerd" => companions.containerd.to_string(),
        "runc" => companions.runc.to_string(),
        "cni" => companions.cni_plugins.to_string(),
        "pause" => tag(companions.pause),
        "coredns" => tag(companions.coredns),
        "calico" => catalogue::Product::Calicoctl.versions().last().map(Version::to_string).unwrap_or_default(),
        _ => version.to_string(),
    }
}
