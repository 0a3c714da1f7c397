//! The address filters of the collection ansible.utils.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use minijinja::{Environment, Value, value::ValueKind};

use super::filters::{Result, filters, invalid, text};

pub fn add(jinja: &mut Environment) {
    filters!(jinja, "ansible.utils.",
        "ipaddr" => |it: &Value, query: Option<Value>| ipaddr(it, query.as_ref(), |_| true),
        "ipv4" => |it: &Value, query: Option<Value>| ipaddr(it, query.as_ref(), IpAddr::is_ipv4),
        "ipv6" => |it: &Value, query: Option<Value>| ipaddr(it, query.as_ref(), IpAddr::is_ipv6),
        "nthhost" => |it: &str, index: i64| shown(subnet(it).and_then(|it| nth(it, index))),
        "ipmath" => |it: &str, by: i64| shown(subnet(it).and_then(|it| moved(it.addr(), by.into()))),
        "ipsubnet" => |it: &str, length: u8, index: u32| shown(subnet(it).and_then(|it| part(it, length, index))),
        "ipwrap" => |it: &str| if it.parse::<Ipv6Addr>().is_ok() { format!("[{it}]") } else { it.into() },
    );
}

fn subnet(text: &str) -> Option<IpNet> {
    text.parse().or(text.parse::<IpAddr>().map(IpNet::from)).ok()
}

/// These filters give `False` for what they cannot use.
fn shown(value: Option<impl ToString>) -> Value {
    value.map_or(false.into(), |it| it.to_string().into())
}

fn moved(address: IpAddr, by: i128) -> Option<IpAddr> {
    Some(match address {
        IpAddr::V4(it) => Ipv4Addr::from_bits(i128::from(it.to_bits()).checked_add(by)?.try_into().ok()?).into(),
        IpAddr::V6(it) => Ipv6Addr::from_bits(it.to_bits().checked_add_signed(by)?).into(),
    })
}

fn nth(subnet: IpNet, index: i64) -> Option<IpAddr> {
    let address = if index < 0 {
        moved(subnet.broadcast(), i128::from(index) + 1)
    } else {
        moved(subnet.network(), index.into())
    };
    address.filter(|it| subnet.contains(it))
}

fn part(subnet: IpNet, length: u8, index: u32) -> Option<IpNet> {
    let size = 1i128.checked_shl(subnet.max_prefix_len().checked_sub(length)?.into())?;
    IpNet::new(moved(subnet.network(), size.checked_mul(index.into())?)?, length).ok().filter(|it| subnet.contains(it))
}

fn ipaddr(value: &Value, query: Option<&Value>, is_wanted: fn(&IpAddr) -> bool) -> Result {
    let one = |value: &Value| {
        let written = text(value)?;
        let Some(net) = subnet(written).filter(|it| is_wanted(&it.addr())) else { return Ok(false.into()) };
        let query = query.map(Value::to_string).unwrap_or_default();
        let is_range = net.prefix_len() < net.max_prefix_len();
        Ok(match &*query {
            "" => written.into(),
            "address" => shown(Some(net.addr()).filter(|it| !is_range || *it != net.network())),
            "net" => shown(Some(net).filter(|it| is_range && *it == it.trunc())),
            "subnet" => shown(Some(net.trunc())),
            "network" => shown(Some(net.network())),
            "netmask" => shown(Some(net.netmask())),
            "prefix" => net.prefix_len().into(),
            "first_usable" => shown(nth(net, 1)),
            "last_usable" => shown(nth(net, -2)),
            _ => match (query.parse(), subnet(&query)) {
                (Ok(index), _) => shown(nth(net, index).map(|it| format!("{it}/{}", net.prefix_len()))),
                (_, Some(outer)) => shown(outer.contains(&net).then_some(written)),
                _ => return Err(invalid(format!("Towline's `ipaddr` has no query {query:?}"))),
            },
        })
    };
    match value.kind() {
        ValueKind::Seq | ValueKind::Iterable => {
            value.try_iter()?.map(|it| one(&it)).filter(|it| it.as_ref().map_or(true, Value::is_true)).collect()
        }
        _ => one(value),
    }
}
