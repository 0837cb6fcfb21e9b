//! A task for each pod, which takes it through its life.

use std::{
    collections::{HashMap, HashSet},
    net::Ipv4Addr,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
    runtime::watcher::{self, Event},
};
use serde_json::{Value, json};
use tokio::{
    sync::{Semaphore, watch},
    time::sleep,
};

use super::{
    PodStep, Stage, jobs, needs, scheduler,
    status::{self, State},
};
use crate::wait::Task;

const RETRY: Duration = Duration::from_millis(250);
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 128, 0, 1);

pub async fn run(client: Client, stage: Arc<Stage>) {
    let turns = Arc::new(Semaphore::new(16));
    let mut address = FIRST_ADDRESS;
    let mut pods: HashMap<String, (watch::Sender<Pod>, Task)> = HashMap::new();
    let mut listed = HashSet::new();
    let mut events = pin!(watcher::watcher(Api::<Pod>::all(client.clone()), watcher::Config::default()));
    let gone = |pod: &Pod| {
        stage.record(pod, PodStep::Terminating);
        stage.record(pod, PodStep::Ended);
    };
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Apply(pod) | Event::InitApply(pod)) if is_ours(&pod) => {
                // Recorded here, because only the watch has the true order.
                if pod.metadata.deletion_timestamp.is_some() {
                    stage.record(&pod, PodStep::Terminating);
                }
                let uid = pod.uid().unwrap_or_default();
                listed.insert(uid.clone());
                if let Some((updates, _)) = pods.get(&uid) {
                    updates.send_replace(pod);
                    continue;
                }
                address = Ipv4Addr::from_bits(address.to_bits() + 1);
                let life = Life::new(&client, &stage, &pod, address);
                let (updates, latest) = watch::channel(pod);
                pods.insert(uid, (updates, Task::spawn(life.live(latest, turns.clone()))));
            }
            Ok(Event::Delete(pod)) => {
                pods.remove(&pod.uid().unwrap_or_default());
                gone(&pod);
            }
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitDone) => {
                pods.extract_if(|uid, _| !listed.contains(uid)).for_each(|(_, (last, _))| gone(&last.borrow()));
            }
            Ok(Event::Apply(_) | Event::InitApply(_)) => {}
            Err(_) => sleep(RETRY).await,
        }
    }
}

fn is_ours(pod: &Pod) -> bool {
    pod.spec.as_ref().is_some_and(|spec| spec.scheduler_name.as_deref() == Some("default-scheduler"))
}

struct Life {
    client: Client,
    api: Api<Pod>,
    stage: Arc<Stage>,
    address: Ipv4Addr,
    /// The status last written, without its times.
    reported: Value,
    has_its_needs: bool,
    terminating_since: Option<Instant>,
}

/// When to look at a pod again, besides when it or the directions change.
enum Next {
    OnChange,
    Soon,
    Never,
}

impl Life {
    fn new(client: &Client, stage: &Arc<Stage>, pod: &Pod, address: Ipv4Addr) -> Self {
        Self {
            client: client.clone(),
            api: Api::namespaced(client.clone(), &pod.namespace().unwrap_or_default()),
            stage: stage.clone(),
            address,
            reported: Value::Null,
            has_its_needs: false,
            terminating_since: None,
        }
    }

    async fn live(mut self, mut latest: watch::Receiver<Pod>, turns: Arc<Semaphore>) {
        let mut directions = self.stage.directions.subscribe();
        loop {
            let turn = turns.acquire().await;
            let pod = latest.borrow_and_update().clone();
            let Some(spec) = &pod.spec else { return };
            let next = self.step(&pod, spec).await.unwrap_or(Next::Soon);
            drop(turn);
            if matches!(next, Next::Never) {
                return;
            }
            tokio::select! {
                Ok(()) = latest.changed() => {}
                _ = directions.changed() => {}
                () = sleep(RETRY), if matches!(next, Next::Soon) => {}
            }
        }
    }

    async fn step(&mut self, pod: &Pod, spec: &PodSpec) -> kube::Result<Next> {
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        // What was last reported is newer than the watch, and a pod that has finished never runs again.
        let phase = self.reported["phase"].as_str().or(phase);
        let finished = matches!(phase, Some("Succeeded" | "Failed"));
        if spec.node_name.as_ref().is_some_and(|node| !self.stage.is_node_ready(node)) {
            // The node lifecycle controller would mark the pod as not Ready. Nothing else happens to it.
            if phase == Some("Running") {
                self.report(pod, status::of(pod, spec, self.address, &State::Launched { ready: false })).await?;
            }
            return Ok(Next::OnChange);
        }
        if pod.metadata.deletion_timestamp.is_some() {
            return self.terminate(pod, spec, finished).await;
        }
        if finished {
            self.stage.record(pod, PodStep::Ended);
            return Ok(Next::OnChange);
        }
        if spec.node_name.is_none() {
            return self.schedule(pod, spec).await;
        }
        if !self.has_its_needs {
            if let Some(missing) = needs::first_missing(&self.client, pod, spec).await? {
                self.report(pod, status::of(pod, spec, self.address, &missing)).await?;
                return Ok(Next::Soon);
            }
            self.has_its_needs = true;
        }
        let state = match jobs::exit_code(pod, spec, self.stage.finish(pod)) {
            Some(exit_code) => State::Exited(exit_code),
            None => State::Launched { ready: self.stage.is_ready(pod) },
        };
        let status = status::of(pod, spec, self.address, &state);
        if status["phase"] != "Pending" {
            self.stage.record(pod, PodStep::Started);
        }
        // This is recorded before it is reported, so that it comes before all that follows from the pod's end.
        if status["phase"] == "Succeeded" || status["phase"] == "Failed" {
            self.stage.record(pod, PodStep::Ended);
        }
        self.report(pod, status).await?;
        Ok(Next::OnChange)
    }

    async fn schedule(&mut self, pod: &Pod, spec: &PodSpec) -> kube::Result<Next> {
        match scheduler::choose_node(&self.client, pod, spec).await? {
            Ok(node) => {
                let binding = json!({
                    "apiVersion": "v1",
                    "kind": "Binding",
                    "metadata": {"name": pod.name_any(), "uid": pod.uid()},
                    "target": {"kind": "Node", "name": node},
                });
                let _: Value =
                    self.api.create_subresource("binding", &pod.name_any(), &PostParams::default(), &binding).await?;
                Ok(Next::OnChange)
            }
            Err(why) => {
                self.report(pod, status::unschedulable(&why)).await?;
                Ok(Next::Soon)
            }
        }
    }

    async fn terminate(&mut self, pod: &Pod, spec: &PodSpec, finished: bool) -> kube::Result<Next> {
        let since = *self.terminating_since.get_or_insert_with(Instant::now);
        if !finished && spec.node_name.is_some() {
            if since.elapsed() < self.stage.termination_delay(pod) {
                return Ok(Next::Soon);
            }
            self.stage.record(pod, PodStep::Terminating);
            self.stage.record(pod, PodStep::Ended);
            let stopped = State::Stopped(jobs::exit_code_on_deletion(pod));
            self.report(pod, status::of(pod, spec, self.address, &stopped)).await?;
        }
        let preconditions = Preconditions { uid: pod.uid(), resource_version: None };
        self.api.delete(&pod.name_any(), &DeleteParams::default().grace_period(0).preconditions(preconditions)).await?;
        Ok(Next::Never)
    }

    async fn report(&mut self, pod: &Pod, status: Value) -> kube::Result<()> {
        if status != self.reported {
            // The uid keeps this from landing on a later pod of the same name.
            let patch = json!({"metadata": {"uid": pod.uid()}, "status": status::with_times(status.clone(), pod)});
            self.api.patch_status(&pod.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await?;
            self.reported = status;
        }
        Ok(())
    }
}
