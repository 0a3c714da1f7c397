//! The controller's backups, of clusters that have no hosts.

use std::{
    fs,
    time::{Duration, Instant},
};

use serde_json::Value;

use crate::{Desk, SPEC};

const APPLY: &str = "apply -f cluster.yaml --yes --detach";

/// With `key`, and `backup` of a controller that had the clusters `prod` and `staging`, and whose disk is gone.
fn desk_with_backup() -> Desk {
    let desk = Desk::with(SPEC);
    let controller = desk.serve();
    desk.succeeds(APPLY);
    desk.succeeds("token create --cluster staging --node w1");
    desk.succeeds("backup key key");
    desk.fails("backup create --out backup", &["--recipients"]);
    desk.succeeds("backup create --out backup --recipients key.pub");
    desk.fails("backup create --out key --recipients key.pub", &["key exists and is no backup"]);
    desk.fails("restore backup --key key --data-dir data", &["stop the controller"]);
    drop(controller);
    fs::rename(desk.0.path().join("data"), desk.0.path().join("lost")).unwrap();
    desk
}

fn json(desk: &Desk, words: &str) -> Value {
    serde_json::from_str(&desk.succeeds(&format!("{words} -o json"))).unwrap()
}

fn trust(desk: &Desk, folder: &str) -> Value {
    let credentials = fs::read(desk.0.path().join(folder).join("admin.json")).unwrap();
    serde_json::from_slice::<Value>(&credentials).unwrap()["body"]["trust"].clone()
}

#[test]
fn a_restored_controller_is_the_same_one_and_frozen_until_its_spec_is_applied() {
    let desk = desk_with_backup();
    // A new package starts a controller of its own before anyone can restore.
    drop(desk.serve());
    assert_eq!(json(&desk, "restore backup --key key --data-dir data")["clusters"]["prod"]["plan"], 1);
    desk.fails("restore backup --key key --data-dir data", &["already has the cluster prod"]);

    let _controller = desk.serve();
    assert_eq!(trust(&desk, "data"), trust(&desk, "lost"));
    assert_eq!(json(&desk, "status --cluster prod")["phase"], "frozen");
    assert_eq!(json(&desk, "token list --cluster staging"), Value::Array(Vec::new()));
    desk.fails("rollout resume --thaw --cluster prod", &["apply the spec that the cluster runs"]);
    desk.succeeds(APPLY);
    assert_eq!(json(&desk, "rollout resume --thaw --cluster prod")["phase"], "running");
    assert_eq!(json(&desk, "history --cluster prod").as_array().unwrap().len(), 1);
}

#[test]
fn one_cluster_joins_a_controller_that_keeps_its_own() {
    let desk = desk_with_backup();
    let controller = desk.serve();
    desk.succeeds("token create --cluster own --node w1");
    let own = trust(&desk, "data");
    drop(controller);
    desk.fails("restore backup --key key --data-dir data", &["already has the cluster own", "--cluster NAME"]);
    desk.fails("restore backup --key key --data-dir data --cluster test", &["only: prod, staging"]);
    desk.succeeds("restore backup --key key --data-dir data --cluster prod");

    let _controller = desk.serve();
    assert_eq!(trust(&desk, "data"), own);
    desk.fails("status", &["own, prod\n"]);
    assert_eq!(json(&desk, "token list --cluster own").as_array().unwrap().len(), 1);
}

#[test]
fn only_the_key_opens_a_backup_however_it_was_saved() {
    let desk = desk_with_backup();
    let (key, backup) = (fs::read_to_string(desk.0.path().join("key")).unwrap(), desk.0.path().join("backup"));
    desk.write("saved", &format!("\u{feff}# a comment\r\n\r\n  {} \r\n", key.trim()));
    assert!(desk.succeeds("backup verify backup --key saved").contains("staging"));
    desk.fails("backup key key", &["key exists"]);
    desk.succeeds("backup key other");
    desk.fails("backup verify backup --key other", &["not encrypted for this key"]);
    desk.fails("backup verify backup --key key.pub", &["line 1 is not a private age key"]);
    let said = desk.fails("backup create --out second --recipients key", &["line 1 is not a public age key"]);
    assert!(!said.contains(key.trim()));

    let whole = fs::read(&backup).unwrap();
    fs::write(&backup, &whole[..whole.len() - 1]).unwrap();
    desk.fails("restore backup --key key --data-dir data", &["nothing was restored", "truncated or damaged"]);
    let _controller = desk.serve();
    desk.fails("status", &["no cluster yet"]);
}

#[test]
fn scheduled_backups_push_out_only_their_own_oldest() {
    let desk = desk_with_backup();
    fs::create_dir(desk.0.path().join("kept")).unwrap();
    let anothers = "kept/towline-000000000000-000001.tar.zst.age";
    desk.write(anothers, "");
    let options = "--data-dir lost --backup-dir kept --backup-recipients key.pub --backup-every 1s --backup-keep 2";
    let controller = desk.serve_as(options, &[]);
    let deadline = Instant::now() + Duration::from_secs(60);
    let newest = loop {
        let listing = json(&desk, "backup list --credentials lost/admin.json");
        match &listing["backups"].as_array().unwrap()[..] {
            [older, newest] if older["number"].as_u64() > Some(1) => break newest["path"].as_str().unwrap().to_owned(),
            _ => assert!(Instant::now() < deadline, "{listing}"),
        }
        std::thread::sleep(Duration::from_millis(100));
    };
    drop(controller);
    assert!(desk.0.path().join(anothers).exists());
    assert!(desk.succeeds(&format!("backup verify {newest} --key key")).contains("prod"));
}
