//! Reading a spec, and leading from a fault back to its line.

use super::{
    Fault, LocatedFault, Report, Spec,
    read::{Place, Reader},
    shape, validate, yaml,
};

/// Where each key of a spec stands in its file.
#[derive(Debug, Clone)]
pub struct Source {
    file_name: String,
    root: Place,
}

impl Source {
    /// Reads YAML or JSON, and validates it. Only a fault in the YAML itself hides the others.
    pub fn parse(file_name: &str, text: &str) -> Result<(Spec, Source), Report> {
        let yaml = yaml::load(text).map_err(|fault| Report::new(file_name, vec![fault]))?;
        let mut reader = Reader::default();
        reader.place.line = yaml.line;
        let value = reader.read(&yaml, &shape::SPEC);
        let Reader { mut faults, unread, stand_ins, place, .. } = reader;
        let source = Self { file_name: file_name.into(), root: place };

        match value.map(serde_json::from_value::<Spec>) {
            Some(Ok(spec)) => {
                for mut fault in validate::all_but(&spec, unread) {
                    let words = fault.problem.split(' ');
                    let words = words.map(|word| stand_ins.get(word).map_or(word, String::as_str));
                    fault.problem = words.collect::<Vec<_>>().join(" ");
                    faults.push(source.locate(fault));
                }
                if faults.is_empty() {
                    return Ok((spec, source));
                }
            }
            Some(Err(error)) => {
                faults.push(LocatedFault::bare(yaml.line, error.to_string(), "correct that value"));
            }
            None => {}
        }
        Err(Report::new(file_name, faults))
    }

    /// Gives each fault the line of its key, or of the nearest enclosing key that the file has.
    pub fn report(&self, faults: Vec<Fault>) -> Report {
        Report::new(&self.file_name, faults.into_iter().map(|it| self.locate(it)).collect())
    }

    fn locate(&self, mut fault: Fault) -> LocatedFault {
        let mut place = &self.root;
        for key in &mut fault.path.0 {
            let Some(child) = place.children.get(key) else { break };
            key.clone_from(&child.written);
            place = child;
        }
        LocatedFault { line: place.line, fault }
    }
}
