"""The memory's tables. To change them, add a step: files in use have already taken these."""

APPLICATION_ID = int.from_bytes(b"1sgt", "big")

# A file's format is the number of steps that it has taken.
STEPS = {
    "objects and their evidence": """
        -- What an update brings never shares a row with what the robot learned.
        CREATE TABLE objects (
            id INTEGER PRIMARY KEY,
            name TEXT NOT NULL,
            origin TEXT NOT NULL CHECK (origin IN ('local', 'update')),
            view_count INTEGER NOT NULL DEFAULT 0,
            mesh_count INTEGER NOT NULL DEFAULT 0,
            UNIQUE (name, origin)
        );
        -- No id is used twice, since a running recogniser asks for patches by id.
        CREATE TABLE views (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            object_id INTEGER NOT NULL REFERENCES objects ON DELETE CASCADE,
            origin TEXT NOT NULL CHECK (origin IN ('camera', 'render', 'photo', 'update')),
            width_m REAL CHECK (width_m > 0),
            crop_sha256 BLOB NOT NULL,
            features_crc32 INTEGER NOT NULL,
            features BLOB NOT NULL,
            UNIQUE (object_id, crop_sha256)
        );
        CREATE INDEX views_in_order ON views (object_id);
        -- Apart from the views, so that loading the vectors reads no picture.
        CREATE TABLE crops (
            view_id INTEGER PRIMARY KEY REFERENCES views ON DELETE CASCADE,
            webp BLOB NOT NULL
        );
        CREATE TABLE patches (
            view_id INTEGER PRIMARY KEY REFERENCES views ON DELETE CASCADE,
            crc32 INTEGER NOT NULL,
            content BLOB NOT NULL
        );
        CREATE TABLE meshes (
            id INTEGER PRIMARY KEY,
            object_id INTEGER NOT NULL REFERENCES objects ON DELETE CASCADE,
            sha256 BLOB NOT NULL,
            content BLOB NOT NULL,
            UNIQUE (object_id, sha256)
        );
        -- The one encoder of all the views. It has a row only while there are views.
        CREATE TABLE encoder (
            id INTEGER PRIMARY KEY CHECK (id = 1),
            encoder_id TEXT NOT NULL,
            feature_length INTEGER NOT NULL CHECK (feature_length > 0)
        );
    """,
    "objects learned unattended": """
        ALTER TABLE objects ADD COLUMN is_provisional INTEGER NOT NULL DEFAULT 0;
        ALTER TABLE objects ADD COLUMN is_partial INTEGER NOT NULL DEFAULT 0;
        CREATE INDEX meshes_by_content ON meshes (sha256);
        -- They only rise, even through a restore.
        CREATE TABLE counters (
            id INTEGER PRIMARY KEY CHECK (id = 1),
            version INTEGER NOT NULL,
            provisional_names INTEGER NOT NULL
        );
        INSERT INTO counters SELECT 1, EXISTS (SELECT 1 FROM objects), 0;
    """,
    "summaries and re-encoding": """
        -- Made from the views: see summaries.py.
        CREATE TABLE summaries (
            object_id INTEGER PRIMARY KEY REFERENCES objects ON DELETE CASCADE,
            mean BLOB NOT NULL,
            views BLOB NOT NULL
        );
        ALTER TABLE objects ADD COLUMN summary_key BLOB;
        CREATE INDEX objects_by_summary ON objects (summary_key);
        -- What an unfinished re-encoding has made so far.
        CREATE TABLE reencoded (
            view_id INTEGER NOT NULL REFERENCES views ON DELETE CASCADE,
            encoder_id TEXT NOT NULL,
            features_crc32 INTEGER NOT NULL,
            features BLOB NOT NULL,
            patches_crc32 INTEGER NOT NULL,
            patches BLOB NOT NULL,
            PRIMARY KEY (view_id, encoder_id)
        );
    """,
    "receipts": """
        -- Of the latest queued jobs that were stored. They outlive the objects.
        CREATE TABLE receipts (id INTEGER PRIMARY KEY, receipt TEXT NOT NULL);
    """,
    "point clouds": """
        ALTER TABLE objects ADD COLUMN cloud_count INTEGER NOT NULL DEFAULT 0;
        CREATE TABLE clouds (
            id INTEGER PRIMARY KEY,
            object_id INTEGER NOT NULL REFERENCES objects ON DELETE CASCADE,
            sha256 BLOB NOT NULL,
            describer_id TEXT NOT NULL,
            features_crc32 INTEGER NOT NULL,
            features BLOB NOT NULL,
            content BLOB NOT NULL,
            UNIQUE (object_id, sha256)
        );
        CREATE INDEX clouds_by_content ON clouds (sha256);
    """,
    "updates": """
        -- An object from an update is stored under the id of its content: see releases.py.
        ALTER TABLE objects ADD COLUMN own_feature_length INTEGER;
        ALTER TABLE objects ADD COLUMN is_incomplete INTEGER NOT NULL DEFAULT 0;
        -- A stack. The last one is in force.
        CREATE TABLE releases (
            id INTEGER PRIMARY KEY,
            version INTEGER NOT NULL,
            content_id TEXT NOT NULL,
            encoder_id TEXT NOT NULL,
            pack_id TEXT,
            cloud_pack_id TEXT,
            is_tested INTEGER NOT NULL
        );
        CREATE TABLE release_objects (
            release_id INTEGER NOT NULL REFERENCES releases ON DELETE CASCADE,
            name TEXT NOT NULL,
            object_id INTEGER NOT NULL REFERENCES objects,
            original_id INTEGER REFERENCES objects ON DELETE SET NULL, -- see copies.py
            PRIMARY KEY (release_id, name)
        ) WITHOUT ROWID;
        CREATE INDEX releases_by_object ON release_objects (object_id);
        CREATE INDEX releases_by_original ON release_objects (original_id);
        -- What the robot knows. A name can have a row of each origin.
        CREATE VIEW known AS
            SELECT id, name, origin, view_count, mesh_count, cloud_count, summary_key,
                is_provisional, is_partial
            FROM objects WHERE origin != 'update'
            UNION ALL
            SELECT id, release_objects.name, origin, view_count, mesh_count, cloud_count,
                summary_key, 0, 0
            FROM release_objects JOIN objects ON id = object_id
            WHERE release_id = (SELECT max(id) FROM releases);
        CREATE VIEW copies AS
            SELECT copy.name, own.name AS own_name
            FROM release_objects AS copy JOIN objects AS own ON own.id = original_id
            WHERE release_id = (SELECT max(id) FROM releases) AND own.name != copy.name;
        -- What it answers by.
        CREATE VIEW answering AS
            SELECT * FROM known WHERE origin != 'update' OR name NOT IN (SELECT name FROM copies);
    """,
}
