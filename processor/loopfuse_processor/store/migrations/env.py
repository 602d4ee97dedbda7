"""Run by Alembic, on the connection that `Database.migrate` hands it."""

from alembic import context

context.configure(context.config.attributes["connection"], version_table="loopfuse_version")
context.run_migrations()
