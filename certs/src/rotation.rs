//! When certificates are replaced. Nothing here reads a clock or the cluster.
//!
//! ```text
//! old CA   ━━━━━━━━━━━━━ signs ━━━━━━━━━━━━━┿╍╍╍ only trusted ╍╍╍┥
//! new CA                  ┝╍╍ only trusted ╍╍┿━━━━━━━━ signs ━━━━━━━━━━
//!                   2/3 of its life       + settle           + overlap
//! ```

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::ByteString;

use crate::Error;
use crate::authority::{Authority, Root, Validity, later};

const CERTIFICATE: &str = "ca.crt";
const KEY: &str = "ca.key";
const PREVIOUS: &str = "previous.crt";

#[derive(Clone, Copy, Debug)]
pub struct Lifetimes {
    pub ca: SignedDuration,
    pub leaf: SignedDuration,
}

impl Lifetimes {
    /// How long a replaced CA stays in the bundle.
    fn overlap(self) -> SignedDuration {
        (self.ca / 4).min(SignedDuration::from_mins(10))
    }

    /// How long a new CA is in the bundle before it signs, so that every API server has heard of it.
    pub(crate) fn settle(self) -> SignedDuration {
        (self.overlap() / 3).min(SignedDuration::from_secs(30))
    }
}

/// Returns when to renew a certificate: after two thirds of its validity, or of `lifetime` if that is now shorter.
pub(crate) fn renewal(validity: Validity, lifetime: SignedDuration) -> Timestamp {
    let own = validity.not_after.duration_since(validity.issued());
    later(validity.issued(), own.min(lifetime) / 3 * 2)
}

/// What the Secret holds: the CA that signs, and those that are still trusted beside it.
#[derive(Clone)]
pub(crate) struct Trust {
    pub authority: Authority,
    previous: Vec<Root>,
}

impl Trust {
    /// Creates a new CA. Running replicas still serve leaves signed by the `replaced` CAs, so those stay trusted for
    /// now.
    pub fn new(replaced: impl IntoIterator<Item = Root>, now: Timestamp, lifetimes: Lifetimes) -> Result<Self, Error> {
        let mut previous: Vec<Root> = Vec::new();
        for root in replaced {
            if root.validity.covers(now) && !previous.contains(&root) {
                previous.push(root);
            }
        }
        Ok(Self { authority: Authority::generate(now, lifetimes.ca)?, previous })
    }

    pub fn from_data(data: &BTreeMap<String, ByteString>) -> Result<Self, Error> {
        let entry = |key: &str| data.get(key).map_or(&[][..], |bytes| &bytes.0);
        Ok(Self {
            authority: Authority::from_pem(entry(CERTIFICATE), entry(KEY))?,
            previous: Root::all_in(entry(PREVIOUS)),
        })
    }

    pub fn to_data(&self) -> BTreeMap<String, ByteString> {
        let previous = self.previous.iter().map(|root| root.pem.as_str()).collect();
        [(CERTIFICATE, self.authority.root.pem.clone()), (KEY, self.authority.key_pem()), (PREVIOUS, previous)]
            .map(|(key, pem)| (key.to_owned(), ByteString(pem.into_bytes())))
            .into()
    }

    pub fn roots(&self) -> impl Iterator<Item = &Root> {
        std::iter::once(&self.authority.root).chain(&self.previous)
    }

    /// The value of `caBundle`. It depends on the Secret alone, so replicas agree on it whatever their clocks say.
    pub fn bundle(&self) -> ByteString {
        ByteString(self.roots().flat_map(|root| root.pem.bytes()).collect())
    }

    /// Returns when [`Self::successor`] will next return a change. Replicas sign with the old CA until the new one has
    /// been `published` in both configurations, so the overlap cannot end before that.
    pub fn next_change(&self, published: Option<Timestamp>, lifetimes: Lifetimes) -> Timestamp {
        let validity = self.authority.root.validity;
        let rotation = renewal(validity, lifetimes.ca);
        let Some(published) = published.filter(|_| !self.previous.is_empty()) else { return rotation };
        rotation.min(later(validity.issued(), lifetimes.overlap()).max(later(published, lifetimes.settle() * 2)))
    }

    /// What the Secret should hold instead, if it is time for a change.
    pub fn successor(
        &self,
        now: Timestamp,
        published: Option<Timestamp>,
        lifetimes: Lifetimes,
    ) -> Result<Option<Self>, Error> {
        if now >= renewal(self.authority.root.validity, lifetimes.ca) {
            return Self::new(self.roots().cloned(), now, lifetimes).map(Some);
        }
        let overlap_over = now >= self.next_change(published, lifetimes);
        Ok(overlap_over.then(|| Self { authority: self.authority.clone(), previous: Vec::new() }))
    }

    /// When a replica that signs with `signer` moves to this CA, having seen it in `caBundle` since `published`.
    pub fn takes_over(&self, signer: &Root, published: Timestamp, lifetimes: Lifetimes) -> Timestamp {
        if !self.previous.contains(signer) {
            return published;
        }
        later(published, lifetimes.settle()).min(later(signer.validity.not_after, -lifetimes.settle()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: i64 = 86_400;
    const LIFETIMES: Lifetimes =
        Lifetimes { ca: SignedDuration::from_secs(300 * DAY), leaf: SignedDuration::from_secs(3 * DAY) };

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + seconds).unwrap()
    }

    fn first() -> Trust {
        Trust::new([], at(0), LIFETIMES).unwrap()
    }

    #[test]
    fn a_ca_is_replaced_after_two_thirds_of_its_life_and_trusted_ten_minutes_more() {
        let old = first();
        assert_eq!(old.next_change(None, LIFETIMES), at(200 * DAY));
        assert!(old.successor(at(200 * DAY - 1), Some(at(0)), LIFETIMES).unwrap().is_none());

        let both = old.successor(at(200 * DAY), Some(at(0)), LIFETIMES).unwrap().unwrap();
        assert_eq!(Root::all_in(&both.bundle().0), [both.authority.root.clone(), old.authority.root]);
        assert!(both.successor(at(200 * DAY + 599), Some(at(0)), LIFETIMES).unwrap().is_none());

        let new = both.successor(at(200 * DAY + 600), Some(at(0)), LIFETIMES).unwrap().unwrap();
        assert_eq!(Root::all_in(&new.bundle().0), [both.authority.root]);
        assert_eq!(new.next_change(None, LIFETIMES), at(400 * DAY));
    }

    #[test]
    fn the_old_ca_stays_until_the_new_one_has_been_published_and_taken_up() {
        let both = first().successor(at(200 * DAY), None, LIFETIMES).unwrap().unwrap();
        assert!(both.successor(at(210 * DAY), None, LIFETIMES).unwrap().is_none());
        assert_eq!(both.next_change(Some(at(210 * DAY)), LIFETIMES), at(210 * DAY + 60));
    }

    #[test]
    fn a_ca_that_expired_while_nothing_ran_is_replaced_without_overlap() {
        let new = first().successor(at(301 * DAY), Some(at(0)), LIFETIMES).unwrap().unwrap();
        assert_eq!(new.roots().count(), 1);
        assert!(new.authority.root.validity.covers(at(301 * DAY)));
    }

    #[test]
    fn a_shorter_lifetime_applies_to_the_ca_that_exists_and_a_longer_one_does_not() {
        let with = |days| Lifetimes { ca: SignedDuration::from_secs(days * DAY), ..LIFETIMES };
        assert_eq!(first().next_change(None, with(30)), at(20 * DAY));
        assert_eq!(first().next_change(None, with(3000)), at(200 * DAY));
    }

    #[test]
    fn a_new_ca_signs_only_after_it_has_settled_unless_the_old_one_is_of_no_use() {
        let old = first();
        let new = old.successor(at(200 * DAY), Some(at(0)), LIFETIMES).unwrap().unwrap();
        let moves = |signer: &Trust, published| new.takes_over(&signer.authority.root, at(published), LIFETIMES);
        assert_eq!(moves(&old, 200 * DAY), at(200 * DAY + 30));
        assert_eq!(moves(&old, 300 * DAY - 10), at(300 * DAY - 30), "it is about to expire");
        assert_eq!(moves(&first(), 200 * DAY), at(200 * DAY), "it is not in the bundle");
    }

    #[test]
    fn the_secret_reads_back_to_the_same_bundle() {
        let trust = first().successor(at(200 * DAY), Some(at(0)), LIFETIMES).unwrap().unwrap();
        assert_eq!(Trust::from_data(&trust.to_data()).unwrap().bundle(), trust.bundle());
    }
}
