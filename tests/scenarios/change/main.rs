//! Changing a running cluster. An install takes a while, so each test makes one and runs several checks on it.

mod backup;
mod budget;
mod drift;
mod freeze;
mod gates;
mod host;
mod interruption;
mod preview;
mod refusal;
mod revert;
mod rollback;
mod steering;
mod upgrade;

use towline_lab::Lab;
use towline_plan::spec::{CONTROL_PLANE, ETCD, WORKER};
use towline_scenarios::{checks, cluster::Cluster, load::Load};

#[test]
fn upgrades_under_load_fail_no_request_and_lose_no_write() {
    let lab = Lab::fresh().unwrap();
    let spec = upgrade::oldest_spec(&lab).unwrap();
    let cluster = &mut Cluster::install(lab, spec).unwrap();
    let load = &mut Load::start(&cluster.lab).unwrap();
    checks! {
        refusal::a_skipped_minor_is_refused_with_the_valid_path[cluster];
        refusal::a_changed_subnet_is_refused[cluster];
        refusal::a_one_way_step_needs_allowing[cluster];
        upgrade::etcd_goes_up_a_minor_after_a_snapshot[cluster, load];
        upgrade::containerd_goes_up_a_minor_and_restarts_no_container[cluster, load];
        backup::a_backup_holds_the_cluster_and_its_latest_snapshot[cluster];
        upgrade::kubernetes_goes_up_a_minor_after_a_snapshot[cluster, load];
        rollback::a_rollback_across_a_one_way_step_is_refused[cluster];
        upgrade::a_kubernetes_patch_restarts_no_container[cluster, load];
        rollback::history_lists_each_plan_and_marks_the_one_way_steps[cluster];
        drift::etcds_config_is_repaired_on_every_member_while_writes_go_on[cluster, load];
        backup::a_backup_from_before_an_upgrade_downgrades_and_restarts_nothing[cluster];
        backup::the_cluster_moves_to_a_controller_with_another_ca[cluster];
        Load::is_unharmed[load, &cluster.lab];
    }
}

#[test]
fn bad_changes_are_undone_and_interrupted_ones_finish() {
    let lab = Lab::fresh().unwrap();
    let spec = lab.spec().unwrap().five_nodes();
    let cluster = &mut Cluster::install(lab, spec).unwrap();
    checks! {
        revert::a_bad_api_server_flag_is_undone_on_the_first_node[cluster];
        revert::a_kubelet_that_exits_is_undone_on_the_first_node[cluster];
        revert::the_agent_reverts_with_the_controller_gone[cluster];
        rollback::a_minor_upgrade_is_rolled_back_before_its_one_way_step[cluster];
        interruption::an_upgrade_outlasts_the_controller_a_host_and_an_agent[cluster];
    }
}

#[test]
fn an_operator_previews_steers_and_repairs() {
    let lab = Lab::fresh().unwrap();
    let spec = lab.spec().unwrap().node("cp1", &[ETCD, CONTROL_PLANE]).node("w1", &[WORKER]).node("w2", &[WORKER]);
    let cluster = &mut Cluster::install(lab, spec).unwrap();
    checks! {
        preview::a_saved_plan_is_applied_and_a_stale_one_refused[cluster];
        preview::a_secret_reaches_the_nodes_and_no_preview[cluster];
        preview::a_removal_needs_allowing[cluster];
        host::host_settings_arrive_in_order_and_leave_the_host_as_it_was[cluster];
        preview::only_and_limit_confine_a_change[cluster];
        gates::gates_run_before_and_after_a_node[cluster];
        gates::a_failed_gate_halts_the_rollout_until_it_is_resumed[cluster];
        steering::a_closed_window_holds_restarts_back[cluster];
        steering::a_pause_starts_no_node_and_a_skip_leaves_one_out[cluster];
        drift::a_file_a_program_a_unit_and_a_route_are_repaired[cluster];
        drift::a_hold_stops_repair_and_survives_a_reboot[cluster];
        freeze::a_controller_on_older_data_freezes_until_it_is_thawed[cluster];
        budget::a_budget_stalls_one_node_and_abort_lifts_only_towlines_cordons[cluster];
    }
}
