//! `towline node maintain`. A lab host that reboots only stops, so the test powers it on again.

use std::thread;

use anyhow::{Result, anyhow, ensure};
use towline_lab::{Host, wait_until};
use towline_scenarios::{PATIENCE, cluster::Cluster, fails, load::Writer, shows};

const MAINTAIN: [&str; 6] = ["node", "maintain", "--yes", "--timeout=5m", "--limit", "kube_node"];

/// Anything that systemd or a shell would act on.
const ARGUMENT: &str = r#"$HOME; `id` %h "a b" \n"#;

pub fn lines(host: &Host, file: &str) -> Result<String> {
    host.sh(&format!("touch /var/tmp/{file}; cat /var/tmp/{file}"))
}

pub fn a_command_that_fails_halts_the_rollout_with_its_output(cluster: &mut Cluster) -> Result<()> {
    let mut maintain = cluster.lab.hub().command("towline");
    maintain.args(MAINTAIN).args([
        "--reboot",
        "--",
        "sh",
        "-c",
        "echo ran >>/var/tmp/failed; echo no space >&2; exit 3",
    ]);
    fails(&mut maintain, "", &["task failed on w1", "exit status: 3", "no space"])?;
    assert_eq!([lines(&cluster.lab.host("w1")?, "failed")?, lines(&cluster.lab.host("w2")?, "failed")?], ["ran", ""]);
    Ok(())
}

pub fn workers_are_drained_patched_once_and_rebooted_in_turn(cluster: &mut Cluster, writer: &mut Writer) -> Result<()> {
    let (lab, [w1, w2]) = (&cluster.lab, [cluster.lab.host("w1")?, cluster.lab.host("w2")?]);
    let boot_id = |host: &Host| host.run(&["cat", "/proc/sys/kernel/random/boot_id"]);
    let boots = [boot_id(&w1)?, boot_id(&w2)?];
    // The agent's restart must neither end the command nor have it run again.
    let patch = r#"systemctl restart towline-agent; printf '%s\n' "$0" >>/var/tmp/patched"#;
    let arguments = [&MAINTAIN[..], &["--reboot", "--", "sh", "-ec", patch, ARGUMENT]].concat();
    let node = |name: &str, path: &str| cluster.kubectl(&format!("get node {name} --output=jsonpath={{{path}}}"));
    let goes_down = |host: &Host| wait_until(&format!("{} to reboot", host.name), PATIENCE, || Ok(!host.is_on()));
    let printed = thread::scope(|scope| {
        let maintain = scope.spawn(|| lab.towline(&arguments));
        let power = || {
            goes_down(&w1)?;
            ensure!(node("w1", ".spec.unschedulable")? == "true", "w1 went down with no drain");
            ensure!(lines(&w2, "patched")?.is_empty(), "w2 did not wait for w1");
            w1.power_on()?;
            goes_down(&w2)?;
            ensure!(node("w1", ".status.nodeInfo.bootID")? == boot_id(&w1)?, "w2 went before w1 was back");
            w2.power_on()
        };
        // The command ends once its plan is aborted and its nodes are given up.
        let give_up = || ["abort", "skip w1", "skip w2"].map(|it| cluster.towline(&format!("rollout {it}")).is_ok());
        power().inspect_err(|_| _ = give_up())?;
        maintain.join().map_err(|_| anyhow!("the command's thread panicked"))?
    })?;
    shows(&printed, &["w1, w2", "drain, then once", "is complete: 3 of 3 nodes Ready"])?;

    cluster.apply(&cluster.spec(), "")?;
    for (host, boot) in [&w1, &w2].into_iter().zip(boots) {
        assert_ne!(boot_id(host)?, boot);
        assert_eq!(lines(host, "patched")?, ARGUMENT);
    }
    assert_eq!([lines(&w1, "failed")?, lines(&w2, "failed")?], ["ran", ""]);
    assert_eq!(lines(&cluster.lab.host("cp1")?, "patched")?, "");
    writer.is_unharmed(&cluster.lab)
}
