//! The command line beside a real cluster: rights, proxies and what it prints.
