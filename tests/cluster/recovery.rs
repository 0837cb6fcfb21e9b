//! A restored etcd, and a hash key that is deleted.
