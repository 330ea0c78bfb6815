//! The URLs of MySQL, Redis and etcd. They hold passwords, so no error quotes them and they show only where they lead.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;

use super::values::one_of;

const OPTION_STARTS: [&str; 6] = ["?ssl-", "?socket=", "?ca=", "?cert=", "?key=", "?sentinel_"];
const MYSQL_FORM: &str = "expected mysql://USER:PASSWORD@HOST:3306/DATABASE";
const REDIS_FORM: &str = "expected redis://:PASSWORD@HOST:6379/0, redis+sentinel://HOST:26379,HOST:26379/MASTER \
                          or redis+cluster://HOST:6379,HOST:6379; rediss for TLS";
const ETCD_FORM: &str = "expected http://HOST:2379 or https://USER:PASSWORD@HOST:2379, with commas between several";

#[derive(Clone)]
pub struct MysqlUrl {
    pub login: Login,
    pub host: Host,
    /// The path of a Unix socket, which is used in place of the host.
    pub socket: Option<String>,
    pub database: String,
    pub tls: SslMode,
    pub ca: Option<PathBuf>,
}

/// How much TLS is required. The values mean what they do in the `mysql` client's `--ssl-mode`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SslMode {
    Disabled,
    Preferred,
    Required,
    VerifyIdentity,
}

#[derive(Clone)]
pub struct RedisUrl {
    pub login: Login,
    /// The server, the sentinels, or some nodes of the cluster.
    pub hosts: Vec<Host>,
    pub kind: RedisKind,
    pub sentinel_login: Login,
    pub database: i64,
    pub tls: bool,
    pub ca: Option<PathBuf>,
}

#[derive(Clone, PartialEq)]
pub enum RedisKind {
    Single,
    /// The sentinels watch a master of this name.
    Sentinel(String),
    Cluster,
}

/// The URL of one member of an etcd cluster.
#[derive(Clone)]
pub struct EtcdUrl {
    pub login: Login,
    pub host: Host,
    /// The prefix of all keys, so that fleets can share an etcd.
    pub fleet: String,
    pub tls: bool,
    pub ca: Option<PathBuf>,
    /// A client's certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

#[derive(Clone, Default)]
pub struct Login {
    pub user: Option<String>,
    pub password: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Host {
    pub name: String,
    pub port: u16,
}

impl MysqlUrl {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut url = Pieces::split(text, MYSQL_FORM)?;
        if !["mysql", "mariadb"].contains(&url.scheme) {
            return Err(MYSQL_FORM.into());
        }
        let [mode, ca, socket] = url.options(["ssl-mode", "ssl-ca", "socket"])?;
        let mode = mode.as_deref().map(SslMode::parse).transpose()?;
        let (Ok([host]), Ok([database])) = (<[_; 1]>::try_from(url.hosts(3306)?), <[_; 1]>::try_from(url.path)) else {
            return Err(format!("it needs one host and a database; {MYSQL_FORM}"));
        };
        let tls = match (mode, &ca) {
            (Some(SslMode::Disabled), Some(_)) => return Err("ssl-ca is set, but ssl-mode is disabled".into()),
            // Whoever names an authority expects it to be used.
            (_, Some(_)) => SslMode::VerifyIdentity,
            (Some(mode), None) => mode,
            (None, None) if socket.is_some() || host.is_loopback() => SslMode::Disabled,
            (None, None) => SslMode::Preferred,
        };
        Ok(Self { login: url.login, host, socket, database, tls, ca: ca.map(PathBuf::from) })
    }
}

impl SslMode {
    fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim().replace('-', "_");
        // The `mysql` crate adds the public authorities to `ssl-ca`, and has no way to leave them out.
        if text.eq_ignore_ascii_case("verify_ca") {
            return Err(
                "ssl-mode=verify_ca is not supported, since it would pass any publicly issued certificate. Use \
                        verify_identity with a host that the certificate names, or required without ssl-ca, which \
                        encrypts and checks nothing"
                    .into(),
            );
        }
        let modes = [
            ("disabled", Self::Disabled),
            ("preferred", Self::Preferred),
            ("required", Self::Required),
            ("verify_identity", Self::VerifyIdentity),
        ];
        one_of(&modes)(&text).map_err(|why| format!("ssl-mode: {why}"))
    }
}

impl RedisUrl {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut url = Pieces::split(text, REDIS_FORM)?;
        let (base, kind) = url.scheme.split_once('+').unwrap_or((url.scheme, ""));
        let tls = one_of(&[("redis", false), ("rediss", true)])(base).map_err(|_| REDIS_FORM)?;
        let [ca, user, password] = url.options(["ca", "sentinel_user", "sentinel_password"])?;
        if ca.is_some() && !tls {
            return Err("ca is set, so the scheme must begin with rediss".into());
        }
        let hosts = url.hosts(if kind == "sentinel" { 26379 } else { 6379 })?;
        let (kind, database) = match (kind, &url.path[..]) {
            ("sentinel", [master, database @ ..]) => (RedisKind::Sentinel(master.clone()), database),
            ("cluster", database) => (RedisKind::Cluster, database),
            ("", database) if hosts.len() == 1 => (RedisKind::Single, database),
            _ => return Err(REDIS_FORM.into()),
        };
        let database = match database {
            [] => Some(0),
            [number] => number.parse::<u32>().ok(),
            _ => None,
        };
        let database = database.ok_or("its database must be a number")?.into();
        if kind == RedisKind::Cluster && database != 0 {
            return Err("a cluster has only the database 0".into());
        }
        let (sentinel_login, ca) = (Login { user, password }, ca.map(PathBuf::from));
        Ok(Self { login: url.login, hosts, kind, sentinel_login, database, tls, ca })
    }

    pub fn is_cluster(&self) -> bool {
        self.kind == RedisKind::Cluster
    }
}

impl EtcdUrl {
    /// Parses URLs with commas between them.
    pub fn parse_all(text: &str) -> Result<Vec<Self>, String> {
        let urls = text.split(',').filter(|url| !url.trim().is_empty()).map(Self::parse).collect::<Result<Vec<_>, _>>();
        let urls =
            urls.map_err(
                |why| if text.contains(',') { format!("{why}; in a password, write a comma as %2C") } else { why },
            )?;
        match urls.iter().all(|url| url.fleet == urls[0].fleet) {
            true => Ok(urls),
            false => Err("their paths name the fleet, so they must be the same".into()),
        }
    }

    pub fn origin(&self) -> String {
        format!("{}://{}", if self.tls { "https" } else { "http" }, self.host)
    }

    fn parse(text: &str) -> Result<Self, String> {
        let mut url = Pieces::split(text, ETCD_FORM)?;
        let tls = one_of(&[("http", false), ("https", true)])(url.scheme).map_err(|_| ETCD_FORM)?;
        let [ca, cert, key] = url.options(["ca", "cert", "key"])?.map(|path| path.map(PathBuf::from));
        if !tls && (ca.is_some() || cert.is_some()) {
            return Err("a certificate is named, so the scheme must be https".into());
        }
        if cert.is_some() != key.is_some() || url.login.user.is_some() != url.login.password.is_some() {
            return Err("cert and key go together, as do a user and a password".into());
        }
        let fleet = if url.path.is_empty() { "ringgate".into() } else { url.path.join("/") };
        Ok(Self { host: url.hosts(2379)?.remove(0), login: url.login, fleet, tls, ca, identity: cert.zip(key) })
    }
}

impl Host {
    pub(super) fn parse(text: &str, default_port: u16) -> Option<Self> {
        let (name, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((name, port)) => (name, port.parse().ok()?),
            None => (text, default_port),
        };
        let bracketed = name.strip_prefix('[').and_then(|name| name.strip_suffix(']'));
        let name = bracketed.or(Some(name).filter(|name| !name.is_empty() && !name.contains(':')))?;
        Some(Self { name: name.into(), port })
    }

    /// A host that this one has named. An empty name stands for its own.
    pub fn beside(&self, name: &str, port: u16) -> Self {
        Self { name: if name.is_empty() { self.name.clone() } else { name.into() }, port }
    }

    fn is_loopback(&self) -> bool {
        self.name.eq_ignore_ascii_case("localhost") || self.name.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    }
}

/// A URL's parts. Unlike a general parser's, its password may hold any character but `%` as it is.
struct Pieces<'a> {
    scheme: &'a str,
    login: Login,
    hosts: &'a str,
    path: Vec<String>,
    query: Vec<(&'a str, String)>,
}

impl<'a> Pieces<'a> {
    fn split(text: &'a str, form: &str) -> Result<Self, String> {
        let decode = |text| match percent_decode_str(text).decode_utf8() {
            Ok(decoded) => Ok(String::from(decoded)),
            Err(_) => Err("a % in it begins no character; write a % itself as %25".to_owned()),
        };
        let (scheme, rest) = text.trim().split_once("://").ok_or(form)?;
        // An option's value may hold an @ too.
        let options_at = OPTION_STARTS.iter().filter_map(|start| rest.find(start)).min().unwrap_or(rest.len());
        let (login, rest) = rest[..options_at].rfind('@').map_or(("", rest), |at| (&rest[..at], &rest[at + 1..]));
        let is_repeated =
            |(first, rest): (&str, &str)| !first.is_empty() && rest.contains(',') && rest.ends_with(first);
        if login.split_once('@').is_some_and(is_repeated) {
            return Err("write the scheme and the password once, and then the hosts with commas between them".into());
        }
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let [user, password] =
            [decode(user)?, decode(password)?].map(|text| Some(text).filter(|text| !text.is_empty()));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let path = path.split('/').filter(|step| !step.is_empty()).map(decode).collect::<Result<_, _>>()?;
        let option = |pair: &'a str| {
            let (name, value) =
                pair.split_once('=').ok_or("write each option as NAME=VALUE, and a & in a value as %26")?;
            decode(value).map(|value| (name, value))
        };
        let query = query.split('&').filter(|pair| !pair.is_empty()).map(option).collect::<Result<_, String>>()?;
        Ok(Self { scheme, login: Login { user, password }, hosts, path, query })
    }

    fn hosts(&self, default_port: u16) -> Result<Vec<Host>, String> {
        let hosts = self.hosts.split(',').map(|host| Host::parse(host.trim(), default_port)).collect::<Option<_>>();
        hosts.ok_or_else(|| "a host or a port is wrong; write HOST, HOST:PORT or [IPV6]:PORT".into())
    }

    fn options<const N: usize>(&mut self, names: [&str; N]) -> Result<[Option<String>; N], String> {
        let mut values = [const { None }; N];
        for (name, value) in self.query.drain(..) {
            let place = names.iter().position(|known| *known == name);
            values[place.ok_or_else(|| format!("it has an unknown option; the options are {}", names.join(", ")))?] =
                Some(value);
        }
        Ok(values)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, port } = self;
        if name.contains(':') { write!(f, "[{name}]:{port}") } else { write!(f, "{name}:{port}") }
    }
}

impl fmt::Display for MysqlUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = self.socket.clone().unwrap_or_else(|| self.host.to_string());
        write!(f, "MySQL database {} at {place}", self.database)
    }
}

impl fmt::Display for RedisUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts = self.hosts.iter().map(Host::to_string).collect::<Vec<_>>().join(", ");
        match &self.kind {
            RedisKind::Single => write!(f, "Redis at {hosts}"),
            RedisKind::Sentinel(master) => write!(f, "Redis master {master}, by the sentinels at {hosts}"),
            RedisKind::Cluster => write!(f, "Redis Cluster at {hosts}"),
        }
    }
}

impl fmt::Display for EtcdUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "etcd at {}", self.host)
    }
}

impl fmt::Debug for EtcdUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Debug for MysqlUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Debug for RedisUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_may_be_written_raw_or_encoded() {
        for written in ["p@ss/w:rd?#", "p%40ss%2Fw%3Ard%3F%23"] {
            let url = MysqlUrl::parse(&format!(" mysql://app:{written}@[::1]/chat?ssl-ca=/ca.pem\r")).unwrap();
            assert_eq!((url.login.password.as_deref(), url.tls), (Some("p@ss/w:rd?#"), SslMode::VerifyIdentity));
            assert_eq!(format!("{url:?}"), "MySQL database chat at [::1]:3306");
        }
    }

    #[test]
    fn mysql_prefers_tls_unless_it_is_on_this_host() {
        let mode = |rest| MysqlUrl::parse(&format!("mysql://app@{rest}")).unwrap().tls;
        assert_eq!(
            ["db/chat", "10.0.0.7/chat", "localhost/chat?ssl-mode=PREFERRED"].map(mode),
            [SslMode::Preferred; 3]
        );
        let plain =
            ["localhost/chat", "127.0.0.2/chat", "[::1]/chat", "db/chat?socket=/s", "db/chat?ssl-mode=disabled"];
        assert_eq!(plain.map(mode), [SslMode::Disabled; 5]);
        assert_eq!(mode("db/chat?ssl-mode=required&ssl-ca=x"), SslMode::VerifyIdentity);
    }

    #[test]
    fn redis_is_a_cluster_one_server_or_a_master_behind_sentinels() {
        let url = RedisUrl::parse("rediss+cluster://:pw@a,[::1]:7000/0").unwrap();
        assert_eq!((url.to_string().as_str(), url.tls), ("Redis Cluster at a:6379, [::1]:7000", true));
        let url = RedisUrl::parse("rediss://:pw@cache/3").unwrap();
        assert_eq!((url.to_string().as_str(), url.database, url.tls), ("Redis at cache:6379", 3, true));
        let url = RedisUrl::parse("redis+sentinel://a,b:1/main?sentinel_password=p@ss/word").unwrap();
        assert_eq!(url.to_string(), "Redis master main, by the sentinels at a:26379, b:1");
        assert_eq!((url.login.password, url.sentinel_login.password), (None, Some("p@ss/word".into())));
    }

    #[test]
    fn a_fault_is_named_without_the_password() {
        let mysql = [
            ("postgres://a:hunter2@h/d", "expected mysql://"),
            ("mysql://a:hunter2@h", "a database"),
            ("mysql://a:hunter2%effort@h/d", "%25"),
            ("mysql://a:hunter2/d", "port is wrong"),
            ("mysql://h/d?password=hunter2", "unknown option"),
            ("mysql://h/d?ssl-mode=always", "verify_identity"),
            ("mysql://h/d?ssl-mode=VERIFY_CA&ssl-ca=x", "any publicly issued certificate"),
        ];
        let redis = [
            ("redis://:hunter2@a,b", "redis+sentinel"),
            ("redis+sentinel://a", "MASTER"),
            ("redis+cluster://a,b/2", "only the database 0"),
            ("redis+cluster://:hunter2@a,redis+cluster://:hunter2@b", "password once"),
            ("redis+cluster://a, ,b", "a host or a port"),
            ("redis+ring://a", "redis+cluster"),
            ("redis://h/hunter2", "number"),
            ("redis://h?ca=x", "rediss"),
        ];
        let etcd = [
            ("h:2379", "expected http://"),
            ("https://u:hunter2,x@h", "%2C"),
            ("http://u:hunter2@h?ca=x", "https"),
            ("https://u:hunter2@h?cert=x", "together"),
            ("http://u:hunter2@h/a, http://i/b", "the same"),
        ];
        let faults = mysql.map(|(url, cause)| (MysqlUrl::parse(url).unwrap_err(), cause)).into_iter();
        let faults = faults.chain(etcd.map(|(urls, cause)| (EtcdUrl::parse_all(urls).unwrap_err(), cause)));
        for (fault, cause) in faults.chain(redis.map(|(url, cause)| (RedisUrl::parse(url).unwrap_err(), cause))) {
            assert!(fault.contains(cause) && !fault.contains("hunter2"), "{fault}");
        }
    }
}
