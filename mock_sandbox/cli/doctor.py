"""`harness doctor`: tries each part on this machine, and says how to mend what does not work."""

import sys

import click


@click.command()
@click.option("--apparmor-profile", is_flag=True, help="Only print the profile that bubblewrap needs on Ubuntu.")
def doctor(apparmor_profile: bool) -> None:
    """Say what works on this machine, and how to mend the rest.

    Exits with 1 if no engine that isolates can be used.
    """
    import asyncio

    from harness.terminal import printable
    from mock_sandbox.engines import apparmor
    from mock_sandbox.local.diagnosis import diagnose

    if apparmor_profile:
        click.echo(apparmor.profile(), nl=False)
        return
    findings = asyncio.run(diagnose())
    for finding in findings:
        problem = click.style("FAIL", fg="red") if finding.is_essential else click.style("warn", fg="yellow")
        mark = click.style("ok  ", fg="green") if finding.works else problem
        click.echo(f"{mark}  {finding.subject:<18}{printable(finding.detail)}")
    sys.exit(not findings[-1].works)
