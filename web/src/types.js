// The public types. What comes from the gateway has the protocol's field names, and its 64-bit numbers are strings.

/** @import { RinggateError } from "./error.js" */

/**
 * @typedef {object} Options
 * @property {string} [url] The gateway's WebSocket, such as `wss://chat.example.com/ws`.
 * @property {string} [discover] In place of `url`: where a fleet lists its gateways, such as `https://example.com`.
 * @property {string | (() => string | Promise<string>)} token A token, or a function that fetches a new one.
 * @property {string} [device] By default a random one for each open tab, which `storage` keeps.
 * @property {string} [user] Whose client this is, as the `sub` of its tokens says. `storage` needs it.
 * @property {ClientStorage} [storage] Keeps the device, the cursor and unsent messages across a restart of the app.
 * @property {string} [storageKey] Starts the keys in `storage`; `ringgate:USER` by default.
 * @property {boolean} [skipBacklog] A device without a cursor starts at the inbox's head, and not at its start.
 * @property {new (url: string, protocol: string) => object} [WebSocket] In place of the global one.
 * @property {(event: InboxEvent) => unknown} [onEvent] Awaited; the event is acked only once it has succeeded.
 * @property {() => unknown} [onSynced] Awaited. The replay is over, and what follows is live.
 * @property {(range: Expired) => unknown} [onExpired] Awaited. These seqs expired unseen.
 * @property {() => unknown} [onReset] Awaited. What the app holds belongs to another history: drop it.
 * @property {(signal: Signal) => unknown} [onSignal]
 * @property {(status: Status, reason?: RinggateError) => unknown} [onStatus]
 * @property {(unsent: Unsent[]) => unknown} [onRestored] Sends that an earlier run or a closed tab left in `storage`.
 * @property {(unsent: Unsent, reason: RinggateError) => unknown} [onRetry] A send was refused for now.
 * @property {(error: unknown) => unknown} [onError] Trouble that the client goes on after; `console.error` by default.
 */

/**
 * `localStorage` and `sessionStorage` fit, and so does a store that answers with promises.
 * @typedef {object} ClientStorage
 * @property {(key: string) => string | null | undefined | Promise<string | null | undefined>} getItem
 * @property {(key: string, value: string) => unknown} setItem
 */

/** @typedef {"connecting" | "online" | "offline" | "closed"} Status */

/** @typedef {string | bigint | number} Position A position, as the app may give it. */

/**
 * @typedef {object} Sent
 * @property {string} cid
 * @property {string} id
 * @property {string} position
 * @property {string} time_ms
 * @property {boolean} duplicate An earlier try had stored it.
 */

/**
 * @typedef {object} Unsent
 * @property {string} to
 * @property {string | Uint8Array} body
 * @property {Promise<Sent>} sent Settles as the promise of `send` would have. `cancel` takes it.
 * @property {RinggateError} [reason] Why the gateway last refused it for now.
 */

/**
 * It has one of `text` and `data`.
 * @typedef {object} Message
 * @property {string} id
 * @property {string} from A user id; empty in a notice from the backend.
 * @property {string} to
 * @property {string} position
 * @property {string} time_ms
 * @property {string} device
 * @property {string} cid
 * @property {string} [text]
 * @property {Uint8Array} [data]
 */

/**
 * It has one of `message`, `receipt` and `membership`.
 * @typedef {object} InboxEvent
 * @property {string} seq
 * @property {string} prev_seq
 * @property {number} mark Tells this entry from one at the same seq in another history of the store.
 * @property {Message} [message]
 * @property {{ user: string, conversation: string, position: string }} [receipt]
 * @property {{ conversation: string, member: boolean }} [membership]
 */

/** @typedef {{ from: string, to: string, text?: string, data?: Uint8Array }} Signal */

/** @typedef {{ after: string, through: string }} Expired */

/** @typedef {{ messages: Message[], more: boolean }} Page */

/** @typedef {{ address: string, last?: Message, read: string, unread: string, peer_read: string }} Conversation */

/** @typedef {{ conversations: Conversation[], next: string }} ConversationList */

/**
 * @typedef {object} SubscribeOptions
 * @property {(post: Message) => unknown} onPost Called in order, and not awaited.
 * @property {Position} [after] Replay from after this position. By default only new posts come.
 * @property {string | bigint} [afterId] The `id` of the post at `after`. It shows a position from another history.
 * @property {AbortSignal} [signal] Ends this listener, also before the subscription has begun.
 * @property {(start: { after: string }) => unknown} [onReset] The channel has gone back: drop the posts above `after`.
 * @property {(range: Expired) => unknown} [onExpired] These positions expired unseen.
 * @property {(reason: RinggateError) => unknown} [onEnd] The gateway ended the subscription for good.
 */

/**
 * @typedef {object} Subscribed
 * @property {string} after Posts follow from after this position.
 * @property {string} head
 * @property {() => void} unsubscribe Ends this listener, and no other of the channel.
 */

export {};
