//! The tutorial, run as it is written.

use std::{env, fs, path::Path};

use stackgate_harness::{Output, Tool};

use crate::{STACKGATE, private};

#[test]
fn each_command_of_the_tutorial_ends_and_prints_as_shown() {
    let cluster = private();
    cluster.accepts(include_str!("../../examples/shop.yaml"));
    let folder = cluster.sandbox().path().join("tutorial");
    fs::create_dir(&folder).unwrap();
    let tools = [Tool::Kubectl.path(), STACKGATE.into()].map(|program| program.parent().map(Path::to_owned).unwrap());
    let path = env::join_paths(tools.into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap()))).unwrap();

    let mut printed = String::new();
    let mut shown_lines = 0;
    for block in include_str!("../../docs/tutorial.md").split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", commands) => {
                let mut shell = cluster.within("shop").command("timeout");
                shell.args(["5m", "bash", "-eu", "-c", commands]).env("PATH", &path).current_dir(&folder);
                let output = Output::of(&mut shell, "");
                assert_eq!(output.code, Some(i32::from(commands.ends_with("# exits with 1\n"))), "{output}");
                printed = output.stderr + &output.stdout;
            }
            ("text", shown) => {
                assert!(shown.lines().all(|line| printed.contains(line)), "expected\n{shown}\nin\n{printed}");
                shown_lines += shown.lines().count();
            }
            (language, _) => panic!("nothing runs a block of {language}"),
        }
    }
    assert!(shown_lines > 0);
}
