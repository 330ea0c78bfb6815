use super::feed::CROWDED;
use super::*;

const UNIX_MS: u64 = 1_800_000_000_000;
const NEWS: &str = "channel:news";

/// A device on a virtual clock; the test plays the gateway and the app.
struct Rig {
    device: Device,
    now: Now,
}

impl Rig {
    fn offline(saved: Saved) -> Self {
        let mut rig = Self { device: Device::new(saved, false, 1), now: Now { ms: 0, unix_ms: UNIX_MS } };
        assert_eq!(rig.turn().outputs, [Output::NeedToken]);
        rig.device.handle_token(rig.now, "token".into(), None);
        rig
    }

    fn online() -> Self {
        let mut rig = Self::offline(Saved::default());
        rig.log_in(welcome());
        rig.events();
        rig
    }

    fn log_in(&mut self, welcome: wire::Welcome) -> wire::Hello {
        assert_eq!(self.wait(), [Output::Connect]);
        self.device.handle_connected();
        let (_, Up::Hello(hello)) = self.frame() else { panic!("expected a Hello") };
        self.hear(0, Down::Welcome(welcome));
        hello
    }

    fn reconnect(&mut self, welcome: wire::Welcome) -> wire::Hello {
        self.device.handle_disconnected(self.now, &io::Error::other("cut"));
        self.log_in(welcome)
    }

    fn turn(&mut self) -> Turn {
        self.device.take_turn(self.now)
    }

    /// The next outputs, however long they take.
    fn wait(&mut self) -> Vec<Output> {
        loop {
            match self.turn() {
                Turn { outputs, due_ms, .. } if outputs.is_empty() => self.now.ms = due_ms.unwrap(),
                turn => return turn.outputs,
            }
        }
    }

    #[track_caller]
    fn frame(&mut self) -> (u32, Up) {
        match self.wait().as_slice() {
            [Output::Transmit(frame)] => (frame.request, frame.kind.clone().unwrap()),
            other => panic!("expected one frame, got {other:?}"),
        }
    }

    fn hear(&mut self, request: u32, kind: Down) {
        self.device.handle_frame(self.now, ServerFrame { kind: Some(kind), request });
    }

    fn hear_messages(&mut self, seqs: std::ops::RangeInclusive<u64>) {
        let kind = Some(wire::event::Kind::Message(wire::Message::default()));
        seqs.for_each(|seq| {
            self.hear(0, Down::Event(wire::Event { seq, prev_seq: seq - 1, mark: 0, kind: kind.clone() }))
        });
    }

    fn hear_post(&mut self, position: u64) {
        self.hear(0, Down::Post(wire::Message { to: NEWS.into(), position, ..Default::default() }));
    }

    /// Expects a `Subscribe`, and returns what it asked for.
    #[track_caller]
    fn grant(&mut self, after: u64) -> Option<u64> {
        let (request, Up::Subscribe(subscribe)) = self.frame() else { panic!("expected a Subscribe") };
        self.hear(request, Down::Subscribed(wire::Subscribed { after, head: after, ..Default::default() }));
        self.turn();
        subscribe.after
    }

    fn event(&mut self) -> Option<Event> {
        self.device.next_event(self.now)
    }

    fn events(&mut self) -> Vec<Event> {
        std::iter::from_fn(|| self.event()).collect()
    }
}

fn welcome() -> wire::Welcome {
    wire::Welcome { user: "ana".into(), epoch: "e".into(), window: 8, time_ms: UNIX_MS, ..Default::default() }
}

fn reset() -> wire::Welcome {
    wire::Welcome { reset: true, epoch: "f".into(), ..welcome() }
}

fn ack(seq: u64) -> Up {
    Up::Ack(wire::Ack { seq })
}

fn read(position: u64) -> Up {
    Up::Read(wire::Read { conversation: "user:bob".into(), position })
}

#[test]
fn only_what_the_app_has_finished_with_is_acked_and_saved() {
    let mut rig = Rig::online();
    rig.hear_messages(1..=6);
    (1..=3).for_each(|_| _ = rig.event());
    assert_eq!((rig.frame().1, rig.device.saved().cursor), (ack(2), Some(2)));
    assert_eq!(rig.reconnect(wire::Welcome { cursor: 2, ..welcome() }).cursor, Some(2));
    rig.hear_messages(3..=7);
    assert!(rig.turn().outputs.iter().all(|output| *output == Output::Transmit(ack(2).into())));
    let seq = |event| if let Event::Message { seq, .. } = event { Some(seq) } else { None };
    assert_eq!(Vec::from_iter(rig.events().into_iter().filter_map(seq)), [4, 5, 6, 7]);
    assert_eq!(rig.device.saved().cursor, Some(7));
}

#[test]
fn an_event_of_unknown_kind_is_acked_after_those_before_it() {
    let mut rig = Rig::online();
    rig.hear_messages(1..=1);
    rig.hear(0, Down::Event(wire::Event { seq: 2, prev_seq: 1, mark: 0, kind: None }));
    assert_eq!(rig.device.saved().cursor, Some(0));
    assert_eq!((rig.events().len(), rig.frame().1), (1, ack(2)));
}

#[test]
fn the_old_epoch_stays_saved_until_the_app_has_finished_with_the_reset() {
    let mut rig = Rig::online();
    let place = |rig: &Rig| (rig.device.saved().epoch, rig.device.saved().cursor);
    rig.hear_messages(1..=3);
    (1..=2).for_each(|_| _ = rig.event());
    rig.reconnect(reset());
    assert_eq!((rig.event(), place(&rig)), (Some(Event::Reset), ("e".into(), Some(1))));
    assert_eq!((rig.events().len(), place(&rig)), (1, ("f".into(), Some(0))));
}

#[test]
fn a_cid_is_saved_in_the_turn_that_transmits_it_and_is_kept_by_the_next_run() {
    let mut rig = Rig::offline(Saved::default());
    rig.device.send(rig.now, "group:team", "hi".into()).unwrap();
    rig.log_in(welcome());
    assert!(rig.turn().must_save && !rig.turn().must_save);
    assert_eq!(rig.device.saved().unsettled[0].cid, UNIX_MS);

    let mut rig = Rig::offline(rig.device.saved());
    rig.now.unix_ms += 5000;
    rig.log_in(welcome());
    assert!(matches!(rig.frame().1, Up::Send(send) if send.cid == UNIX_MS));
    let problem = Problem::new(Code::Forbidden, "");
    rig.hear(0, Down::Refused(wire::Refused { cid: UNIX_MS, last_cid: 0, problem: Some(problem.clone()) }));
    assert_eq!(rig.events()[1], Event::Refused { to: "group:team".into(), body: "hi".into(), problem });
    assert!(rig.turn().must_save && rig.device.saved().unsettled.is_empty());
}

#[test]
fn a_request_is_repeated_after_a_refusal_and_a_cut_and_none_overtakes_it() {
    let mut rig = Rig::online();
    let [first, _] = [1, 2].map(|position| rig.device.request(read(position)).unwrap());
    let (request, _) = rig.frame();
    rig.hear(request, Down::Failed(Problem::new(Code::RateLimited, "").retry_after(900)));
    assert!(rig.frame().1 == read(1) && rig.now.ms > 900);
    rig.reconnect(welcome());
    let (request, again) = rig.frame();
    assert_eq!(again, read(1));
    rig.hear(request, Down::Done(wire::Done {}));
    let next = Output::Transmit(ClientFrame { kind: Some(read(2)), request: request + 1 });
    assert_eq!(rig.wait(), [Output::Answer { tag: first, result: Ok(Down::Done(wire::Done {})) }, next]);
}

#[test]
fn a_subscription_goes_on_from_its_position_after_a_cut_and_a_gap_and_afresh_after_a_reset() {
    let mut rig = Rig::online();
    rig.device.subscribe(NEWS, None).unwrap();
    assert_eq!(rig.grant(4), None);
    rig.hear_post(5);
    rig.reconnect(welcome());
    assert_eq!(rig.grant(5), Some(5));
    let problem = Some(Problem::new(Code::Gap, ""));
    rig.hear(0, Down::Unsubscribed(wire::Unsubscribed { conversation: NEWS.into(), problem }));
    assert_eq!(rig.grant(9), Some(5));
    assert_eq!(rig.events().pop(), Some(Event::PostsExpired { channel: NEWS.into(), after: 5, through: 9 }));
    rig.reconnect(reset());
    assert_eq!(rig.grant(0), None);
}

#[test]
fn subscribing_again_drops_the_posts_of_the_time_before() {
    let mut rig = Rig::online();
    rig.device.subscribe(NEWS, Some(4)).unwrap();
    rig.grant(4);
    rig.hear_post(5);
    rig.device.subscribe(NEWS, Some(0)).unwrap();
    rig.hear_post(6);
    assert_eq!(rig.grant(0), Some(0));
    rig.hear_post(1);
    assert!(matches!(rig.events().as_slice(), [Event::Post(post)] if post.position == 1));
}

#[test]
fn a_crowded_feed_drops_signals_and_rests_its_channels() {
    let mut rig = Rig::online();
    rig.device.subscribe(NEWS, Some(0)).unwrap();
    rig.grant(0);
    (1..=2000).for_each(|position| rig.hear_post(position));
    rig.hear(0, Down::Signal(wire::Signal::default()));
    let (request, Up::Unsubscribe(_)) = rig.frame() else { panic!("expected an Unsubscribe") };
    rig.hear(request, Down::Done(wire::Done {}));
    assert_eq!(rig.turn().outputs, []);
    assert_eq!(rig.events().len(), CROWDED);
    assert_eq!(rig.grant(CROWDED as u64), Some(CROWDED as u64));
}

#[test]
fn an_app_that_takes_no_events_holds_only_the_last_outage() {
    let mut rig = Rig::online();
    for _ in 0..100 {
        rig.reconnect(welcome());
        rig.hear(0, Down::Synced(wire::Synced::default()));
    }
    assert!(matches!(rig.events().as_slice(), [Event::Offline(_), Event::Online(_), Event::Synced]));
}

#[test]
fn requests_and_subscriptions_have_their_bounds() {
    let mut rig = Rig::offline(Saved::default());
    assert_eq!((0..2000).filter(|_| rig.device.request(read(1)).is_ok()).count(), requests::MAX_REQUESTS);
    let taken = (0..300).filter(|number| rig.device.subscribe(&format!("channel:{number}"), None).is_ok());
    assert_eq!(taken.count(), subscriptions::MAX_SUBSCRIPTIONS);
}

#[test]
fn a_token_is_renewed_by_the_gateways_clock_and_again_if_that_fails() {
    let mut rig = Rig::offline(Saved::default());
    rig.now.unix_ms += 9_000_000;
    rig.device.handle_token(rig.now, "short".into(), Some(UNIX_MS + 60_000));
    rig.log_in(welcome());
    assert_eq!((rig.wait(), rig.now.ms), (vec![Output::NeedToken], 40_000));
    rig.device.handle_no_token(rig.now, "the backend is away".into());
    assert_eq!(rig.wait(), [Output::NeedToken]);
    rig.device.handle_token(rig.now, "long".into(), Some(UNIX_MS + 3_600_000));
    assert_eq!(rig.frame().1, Up::Refresh(wire::Refresh { token: "long".into() }));
    rig.hear(0, Down::Failed(Problem::new(Code::Unavailable, "")));
    assert!(rig.wait() == [Output::NeedToken] && rig.now.ms < 60_000);
}
