//! The operator's commands, carried out as the server does.

use towline_plan::{
    Inputs, Ledger, Lock, Plan,
    advance::{Errand, State},
    operation::{self, Procedure, Scope, Situation, Stage},
    spec::{Fault, Spec},
    view::Preview,
};
use towline_proto::{Digest, NodeName};

use super::World;

pub struct Draft {
    pub preview: Preview,
    pub plans: Vec<Plan>,
    ledger: Ledger,
}

impl World {
    pub fn draft(&self, spec: &Spec, scope: &Scope) -> Draft {
        let lock = Lock::resolve(spec, self.plans.as_ref().map(|it| &it.last().inputs.lock)).unwrap();
        self.draft_inputs(
            Inputs { spec: spec.clone(), lock, secrets: self.secrets.clone(), manifests: self.manifests.clone() },
            scope,
        )
    }

    pub fn draft_rollback(&self, number: u64) -> Draft {
        match &self.history[number as usize - 1] {
            plan if plan.header.partial => self.revive(number),
            plan => self.draft_inputs((*plan.inputs).clone(), &Scope::default()),
        }
    }

    pub fn draft_inputs(&self, inputs: Inputs, scope: &Scope) -> Draft {
        let mut ledger = self.observed.ledger.clone();
        ledger.allot(&inputs.spec);
        let stages = operation::stages(inputs, "change", self.plans.as_ref(), &self.observed, &ledger);
        let stages = operation::with_turnover(stages, scope.force, self.plans.as_ref(), &self.observed);
        self.draft_stages(stages, ledger, scope)
    }

    /// Publishes a procedure, unless it is refused.
    pub fn order(&mut self, procedure: &Procedure) -> Result<Preview, Fault> {
        let stages = procedure.stages(&Situation { current: self.plans(), observed: &self.observed })?;
        Ok(self.submit(self.draft_stages(stages, self.observed.ledger.clone(), &Scope::default())))
    }

    pub fn draft_stages(&self, stages: Vec<Stage>, ledger: Ledger, scope: &Scope) -> Draft {
        let number = self.history.len() as u64 + 1;
        let plans = operation::passes(stages, scope, number, self.plans.as_ref(), &self.observed, &ledger);
        self.review(plans, ledger, scope)
    }

    fn revive(&self, number: u64) -> Draft {
        let (plan, ledger) = (self.history[number as usize - 1].clone(), self.observed.ledger.clone());
        let plan = operation::revive(plan, "rollback".into(), self.history.len() as u64 + 1, self.plans(), &ledger);
        self.review(vec![plan], ledger, &Scope::default())
    }

    fn review(&self, plans: Vec<Plan>, ledger: Ledger, scope: &Scope) -> Draft {
        let (last, current, base) = (plans.last().unwrap(), self.plans.as_ref(), self.history.len() as u64);
        let shown = Vec::from_iter(&plans);
        let mut preview = Preview::new("prod".parse().unwrap(), base, Digest::of(""), &shown, current, &self.observed);
        let after = ledger.amended(plans.iter().flat_map(|plan| &plan.header.amendments));
        preview.refusals = operation::refusals(last, current, &self.observed, &after);
        preview.refusals.extend(scope.faults(last, &self.observed, &ledger));
        Draft { preview, plans, ledger }
    }

    #[track_caller]
    pub fn apply(&mut self, spec: &Spec) -> Preview {
        let preview = self.submit(self.draft(spec, &Scope::default()));
        assert_eq!(preview.refusals, []);
        preview
    }

    /// Applies the current spec with a change.
    #[track_caller]
    pub fn edit(&mut self, change: impl FnOnce(&mut Spec)) -> Preview {
        let mut spec = self.spec();
        change(&mut spec);
        self.apply(&spec)
    }

    /// Publishes a draft, unless it is refused.
    pub fn submit(&mut self, draft: Draft) -> Preview {
        if !draft.preview.is_refused() {
            self.observed.rollout.skipped.clear();
            self.publish(draft.plans, draft.ledger);
            self.retry();
        }
        draft.preview
    }

    fn publish(&mut self, plans: Vec<Plan>, ledger: Ledger) {
        self.observed.rollout.begin(&plans.iter().map(|it| it.header.number).collect::<Vec<_>>());
        self.observed.ledger = ledger;
        plans.iter().for_each(|plan| self.observed.learn(plan));
        self.history.extend(plans);
        self.follow_rollout();
    }

    pub(super) fn roll_back_canary(&mut self) {
        let rollout = &self.observed.rollout;
        let State::Halted { failure, .. } = rollout.state.clone() else { panic!("nothing has failed") };
        let draft = rollout.last_good.filter(|&good| good != rollout.plan).map(|good| self.revive(good));
        match draft.filter(|it| !it.preview.is_refused()) {
            Some(draft) => {
                self.publish(draft.plans, draft.ledger);
                self.observed.rollout.undoing = Some(failure);
            }
            None => self.observed.rollout.state = State::Halted { failure, undo: false },
        }
    }

    pub fn pause(&mut self) {
        match &mut self.observed.rollout.state {
            state @ State::Running => *state = State::Paused,
            State::Halted { undo, .. } => *undo = false,
            State::Paused | State::Aborted => {}
        }
        self.retry();
    }

    pub fn resume(&mut self) {
        self.observed.rollout.state = State::Running;
        self.retry();
    }

    pub fn abort(&mut self) {
        self.observed.rollout.state = State::Aborted;
        self.retry();
    }

    pub fn skip(&mut self, node: &NodeName) {
        self.observed.rollout.skipped.insert(node.clone());
        self.retry();
    }

    fn retry(&mut self) {
        self.observed.findings.retain(|errand, _| matches!(errand, Errand::Turn { .. }));
        self.settle();
    }
}
