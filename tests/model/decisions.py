"""Decisions as the trainer makes them, on releases that differ in one domain."""

from datetime import UTC, datetime

from feedsieve.schemas.events import Decision


def day(number):
    return datetime(2030, 1, number, tzinfo=UTC)


def variant(registry, domain="health", **changes):
    """A new release, made from the one that serves."""
    release = registry.release(registry.current())
    domains = release.domains | {domain: release.domains[domain].model_copy(update=changes)}
    update = {"domains": domains, "created_at": datetime.now(UTC)}
    return registry.add_release(release.model_copy(update=update))


def decide(registry, action, **fields):
    last = registry.state()
    fields = {"reason": "a reason", "release": last.target} | fields
    return registry.advance(last, Decision(action=action, **fields))


def change(registry, action, domain="health", **changes):
    """Returns the release that is now serving or pending."""
    release = variant(registry, domain, **changes)
    role = "candidate" if action == "propose" else "release"
    decide(registry, action, domain=domain, **{role: release})
    return release
