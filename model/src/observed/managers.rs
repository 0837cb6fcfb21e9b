//! What `metadata.managedFields` says about who has written a child.

use serde_json::Value;

use crate::labels;

/// One entry of `managedFields`.
#[derive(Clone, Copy)]
pub(crate) struct Manager<'a>(pub &'a Value);

impl<'a> Manager<'a> {
    pub fn all(object: &'a Value) -> impl Iterator<Item = Self> {
        object["metadata"]["managedFields"].as_array().into_iter().flatten().map(Self)
    }

    pub fn name(self) -> &'a str {
        self.0["manager"].as_str().unwrap_or_default()
    }

    pub fn fields(self) -> &'a Value {
        &self.0["fieldsV1"]
    }

    /// Whether this is the entry of Stackgate's server-side apply.
    pub fn is_our_apply(self) -> bool {
        self.name() == labels::STACKGATE && self.0["operation"] == "Apply"
    }

    /// Whether this manager may own a field that Stackgate has to remove. One that only scales or writes status cannot.
    pub fn shares_the_object(self) -> bool {
        !self.is_our_apply() && self.name() != labels::SCALER && self.0["subresource"].is_null()
    }

    /// When anything but the status was last written.
    pub fn last_change(object: &'a Value) -> Option<jiff::Timestamp> {
        let editors = Self::all(object).filter(|manager| manager.0["subresource"] != "status");
        editors.filter_map(|manager| manager.0["time"].as_str()?.parse().ok()).max()
    }

    /// The name of whoever else has most recently changed anything but the status.
    pub fn last_editor(object: &'a Value) -> Option<&'a str> {
        let others = Self::all(object).filter(|manager| {
            ![labels::STACKGATE, labels::SCALER].contains(&manager.name()) && manager.0["subresource"] != "status"
        });
        // An entry for the scale subresource has no time, and lasts only until Stackgate takes the field back.
        others.max_by_key(|manager| manager.0["time"].as_str().unwrap_or("now")).map(Self::name)
    }
}
