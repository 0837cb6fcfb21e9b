//! What a check reports, before it is traced to a field of the Template or Component.

use super::Code;
use crate::{Path, Problems};

/// In the path of something that a finding depends on, this index stands for every item of the list.
pub(super) const EACH: usize = usize::MAX;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Place {
    /// A field within the rendered PodSpec.
    Pod(Path),
    /// The image of the container at this path, without its tag.
    ImageName(Path),
    /// A field of the Template outside its pod.
    Template(Path),
    Component(Path),
}

impl Place {
    pub fn template(path: impl Into<Path>) -> Self {
        Self::Template(path.into())
    }

    pub fn component(path: impl Into<Path>) -> Self {
        Self::Component(path.into())
    }

    /// Stands for the presence of a map in the pod, whatever is in it.
    pub fn presence_of(path: &Path) -> Self {
        Self::Pod(path.field("-"))
    }

    /// The names in a list of the pod, such as those of a container's `env`.
    pub fn names_in(list: &Path) -> Self {
        Self::Pod(list.index(EACH).field("name"))
    }
}

impl From<Path> for Place {
    fn from(path: Path) -> Self {
        Self::Pod(path)
    }
}

impl From<&Path> for Place {
    fn from(path: &Path) -> Self {
        Self::Pod(path.clone())
    }
}

#[derive(Clone, Debug)]
pub(super) struct Finding {
    pub code: Code,
    pub at: Place,
    /// What is wrong, and the fix.
    pub message: String,
    /// The fields that the finding depends on. If none of them reads a Component's values, the fault is the Template's.
    pub depends_on: Vec<Place>,
}

impl Finding {
    /// Adds a field that the finding depends on, besides the one that it is reported at.
    pub fn and(&mut self, place: impl Into<Place>) -> &mut Self {
        self.depends_on.push(place.into());
        self
    }

    /// Makes the finding depend on this place only, rather than on the whole field that it is reported at.
    pub fn only(&mut self, place: impl Into<Place>) -> &mut Self {
        self.depends_on.clear();
        self.and(place)
    }

    /// Makes the finding depend on the Service's ports too.
    pub fn and_service(&mut self) -> &mut Self {
        for field in ["port", "targetPort", "extraPorts"] {
            self.and(Place::template(Path::new("spec.runtime").field(field)));
        }
        self
    }
}

#[derive(Debug, Default)]
pub(super) struct Findings(pub Vec<Finding>);

impl Findings {
    pub fn add(&mut self, code: Code, at: impl Into<Place>, message: impl Into<String>) -> &mut Finding {
        // Past the limit, each new finding takes the place of the last.
        self.0.truncate(Problems::MOST_OF_A_CAUSE - 1);
        let at = at.into();
        self.0.push_mut(Finding { code, depends_on: vec![at.clone()], at, message: message.into() })
    }
}
