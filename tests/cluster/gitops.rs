//! One commit of several objects, judged by a dry run against the old state.
