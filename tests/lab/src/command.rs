//! Running programs, with errors that show what they printed.

use std::{
    io::Write,
    process::{Command, Stdio},
    thread,
};

use anyhow::{Context, Result, ensure};

/// Builds a `Command` from words of mixed types.
macro_rules! command {
    ($program:expr $(, $argument:expr)* $(,)?) => {{
        let mut command = std::process::Command::new($program);
        $(command.arg(&$argument);)*
        command
    }};
}
pub(crate) use command;

#[derive(Debug, Clone)]
pub struct Outcome {
    /// The exit code, or -1 after a signal.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

pub trait Run {
    /// Runs to the end with `input` on standard input. Only a failure to start is an error.
    fn outcome(&mut self, input: &str) -> Result<Outcome>;

    /// Standard output without its last line break, if the program succeeds.
    fn feed(&mut self, input: &str) -> Result<String>;

    fn run(&mut self) -> Result<String> {
        self.feed("")
    }
}

impl Run for Command {
    fn outcome(&mut self, input: &str) -> Result<Outcome> {
        self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = self.spawn().with_context(|| format!("starting `{}`", words(self)))?;
        let stdin = child.stdin.take();
        let output = thread::scope(|scope| {
            // A program may exit without reading its input; its status tells whether that matters.
            scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input.as_bytes())));
            child.wait_with_output()
        })?;
        Ok(Outcome {
            status: output.status.code().unwrap_or(-1),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        })
    }

    fn feed(&mut self, input: &str) -> Result<String> {
        let Outcome { status, stdout, stderr } = self.outcome(input)?;
        ensure!(status == 0, "`{}` exited with {status}:\n{stdout}{stderr}", words(self));
        Ok(stdout.trim_end_matches('\n').into())
    }
}

fn words(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}
