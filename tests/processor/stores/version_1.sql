BEGIN TRANSACTION;
CREATE TABLE loopfuse_incidents (
	id VARCHAR(22) NOT NULL, 
	scope VARCHAR(256) NOT NULL, 
	session VARCHAR(256) NOT NULL, 
	service VARCHAR(256) NOT NULL, 
	rule VARCHAR(256) NOT NULL, 
	incident TEXT NOT NULL, 
	session_view TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "loopfuse_incidents" VALUES('06643f4d5c07c5bbd2ce49','shop','looped','shop','retry','{"id":"06643f4d5c07c5bbd2ce49","at":1799072903.8581178,"verdict":{"at":1799072903.8478594,"action":"stop","rule":"retry","turn":10,"evidence":{"summary":"fetch_order failed 9 times with the same error (permanent).","turns":[3,4,5,6,7,8,9,10],"tools":["fetch_order"],"tokens":880,"cost_usd":0.08},"enforced":true,"branch":0,"error":2,"call_keys":[],"wait_id":0},"decided_by":"processor","summary":{"scope":"shop","session":"looped","service":"shop","task_type":"","signed":true,"started_at":1799072903.8570108,"last_seen_at":1799072903.8570108,"turns":10,"tokens":1100,"cost_usd":0.09999999999999999,"unpriced_calls":0,"risk":1.0,"stop":{"at":1799072903.8478594,"rule":"retry","decided_by":"processor"}},"trace_id":"59ccf0336759240bda281a06331b0486","span_id":"51d40b7a145cc065"}','{"summary":{"scope":"shop","session":"looped","service":"shop","task_type":"","signed":true,"started_at":1799072903.8570108,"last_seen_at":1799072903.8570108,"turns":10,"tokens":1100,"cost_usd":0.09999999999999999,"unpriced_calls":0,"risk":1.0,"stop":{"at":1799072903.8478594,"rule":"retry","decided_by":"processor"}},"timeline":[{"turn":1,"at":1799072903.8476925,"branch":0,"agent":"","tools":["list_rows"],"action":2031339460,"stale":false,"error":0,"tokens":110,"cost_usd":0.01},{"turn":2,"at":1799072903.8478594,"branch":0,"agent":"","tools":["fetch_order"],"action":3085676361,"stale":false,"error":2,"tokens":110,"cost_usd":0.01},{"turn":3,"at":1799072903.8478594,"branch":0,"agent":"","tools":["fetch_order"],"action":3085676361,"stale":true,"error":2,"tokens":110,"cost_usd":0.01},{"turn":4,"at":1799072903.8478594,"branch":0,"agent":"","tools":["fetch_order"],"action":3085676361,"stale":true,"error":2,"tokens":110,"cost_usd":0.01},{"turn":5,"at":1799072903.8478594,"branch":0,"agent":"","tools":["fetch_order"],"action":3085676361,"stale":true,"error":2,"tokens":110,"cost_usd":0.01},{"turn":6,"at":1799072903.8478594,"branch":0,"agent":"","tools":["fetch_order"],"action":3085676361,"stale":true,"error":2,"tokens":110,"cost_usd":0.01},{"turn":7,"at":1799072903.8478594,"branch":0,"agent":"","tools":["fetch_order"],"action":3085676361,"stale":true,"error":2,"tokens":110,"cost_usd":0.01},{"turn":8,"at":1799072903.8478594,"branch":0,"agent":"","tools":["fetch_order"],"action":3085676361,"stale":true,"error":2,"tokens":110,"cost_usd":0.01},{"turn":9,"at":1799072903.8478594,"branch":0,"agent":"","tools":["fetch_order"],"action":3085676361,"stale":true,"error":2,"tokens":110,"cost_usd":0.01},{"turn":10,"at":1799072903.8478594,"branch":0,"agent":"","tools":["fetch_order"],"action":3085676361,"stale":true,"error":2,"tokens":110,"cost_usd":0.01}],"cost_curve":[{"turn":1,"tokens":110,"cost_usd":0.01},{"turn":2,"tokens":220,"cost_usd":0.02},{"turn":3,"tokens":330,"cost_usd":0.03},{"turn":4,"tokens":440,"cost_usd":0.04},{"turn":5,"tokens":550,"cost_usd":0.05},{"turn":6,"tokens":660,"cost_usd":0.060000000000000005},{"turn":7,"tokens":770,"cost_usd":0.07},{"turn":8,"tokens":880,"cost_usd":0.08},{"turn":9,"tokens":990,"cost_usd":0.09},{"turn":10,"tokens":1100,"cost_usd":0.09999999999999999}],"verdicts":[{"at":1799072903.8478594,"action":"warn","rule":"retry","turn":4,"evidence":{"summary":"fetch_order failed 3 times with the same error (permanent).","turns":[3,4],"tools":["fetch_order"],"tokens":220,"cost_usd":0.02},"enforced":true,"branch":0,"error":2,"call_keys":[],"wait_id":0},{"at":1799072903.8478594,"action":"nudge","rule":"retry","turn":5,"evidence":{"summary":"fetch_order failed 4 times with the same error (permanent).","turns":[3,4,5],"tools":["fetch_order"],"tokens":330,"cost_usd":0.03},"enforced":true,"branch":0,"error":2,"call_keys":[],"wait_id":0},{"at":1799072903.8478594,"action":"block","rule":"retry","turn":7,"evidence":{"summary":"fetch_order failed 6 times with the same error (permanent).","turns":[3,4,5,6,7],"tools":["fetch_order"],"tokens":550,"cost_usd":0.05},"enforced":true,"branch":0,"error":2,"call_keys":[17784601676837447857],"wait_id":0},{"at":1799072903.8478594,"action":"stop","rule":"retry","turn":10,"evidence":{"summary":"fetch_order failed 9 times with the same error (permanent).","turns":[3,4,5,6,7,8,9,10],"tools":["fetch_order"],"tokens":880,"cost_usd":0.08},"enforced":true,"branch":0,"error":2,"call_keys":[],"wait_id":0}],"live":false}');
INSERT INTO "loopfuse_incidents" VALUES('06643f4d5c16be2790854f','shop','held','shop','operator','{"id":"06643f4d5c16be2790854f","at":1799072903.8619506,"verdict":{"at":1799072903.8617945,"action":"stop","rule":"operator","turn":1,"evidence":{"summary":"An operator stopped this session.","turns":[],"tools":[],"tokens":0,"cost_usd":null},"enforced":true,"branch":0,"error":0,"call_keys":[],"wait_id":0},"decided_by":"operator","summary":{"scope":"shop","session":"held","service":"shop","task_type":"","signed":true,"started_at":1799072903.8570108,"last_seen_at":1799072903.8570108,"turns":1,"tokens":110,"cost_usd":0.01,"unpriced_calls":0,"risk":1.0,"stop":{"at":1799072903.8617945,"rule":"operator","decided_by":"operator"}},"trace_id":"1076c6ffabf8e52f8751afab185b8e9e","span_id":"87e209837d6b5385"}','{"summary":{"scope":"shop","session":"held","service":"shop","task_type":"","signed":true,"started_at":1799072903.8570108,"last_seen_at":1799072903.8570108,"turns":1,"tokens":110,"cost_usd":0.01,"unpriced_calls":0,"risk":1.0,"stop":{"at":1799072903.8617945,"rule":"operator","decided_by":"operator"}},"timeline":[],"cost_curve":[{"turn":1,"tokens":110,"cost_usd":0.01}],"verdicts":[{"at":1799072903.8617945,"action":"stop","rule":"operator","turn":1,"evidence":{"summary":"An operator stopped this session.","turns":[],"tools":[],"tokens":0,"cost_usd":null},"enforced":true,"branch":0,"error":0,"call_keys":[],"wait_id":0}],"live":false}');
CREATE TABLE loopfuse_spend (
	minute BIGINT NOT NULL, 
	replica VARCHAR(16) NOT NULL, 
	service VARCHAR(256) NOT NULL, 
	signed BOOLEAN NOT NULL, 
	cost_usd DOUBLE NOT NULL, 
	PRIMARY KEY (minute, replica, service, signed)
);
CREATE TABLE loopfuse_stops (
	"key" VARCHAR(64) NOT NULL, 
	generation BIGINT NOT NULL, 
	lasts BOOLEAN NOT NULL, 
	replica VARCHAR(16) NOT NULL, 
	written_at DOUBLE NOT NULL, 
	hold TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "loopfuse_stops" VALUES('2a5ba6019ae4d6fc4452bad356ca7d00115bf16294cb537ebe3395d02e57762d',1799072903858061,0,'8f551baf6665d724',1799072903.0,'{"scope":"shop","session":"looped","generation":1799072903858061,"verdict":{"at":1799072903.8478594,"action":"stop","rule":"retry","turn":10,"evidence":{"summary":"fetch_order failed 9 times with the same error (permanent).","turns":[3,4,5,6,7,8,9,10],"tools":["fetch_order"],"tokens":880,"cost_usd":0.08},"enforced":true,"branch":0,"error":2,"call_keys":[],"wait_id":0},"decided_by":"processor","at":1799072903.8478594,"writer":5502562673633448240,"run":0,"lifted":false,"resumed":0,"endpoints":{}}');
INSERT INTO "loopfuse_stops" VALUES('a7e6180bcb8f4231301e88c243436bae206b61af5efcc67d5186c3d3deceb006',1799072903861803,1,'8f551baf6665d724',1799072903.0,'{"scope":"shop","session":"held","generation":1799072903861803,"verdict":{"at":1799072903.8617945,"action":"stop","rule":"operator","turn":1,"evidence":{"summary":"An operator stopped this session.","turns":[],"tools":[],"tokens":0,"cost_usd":null},"enforced":true,"branch":0,"error":0,"call_keys":[],"wait_id":0},"decided_by":"operator","at":1799072903.8617945,"writer":0,"run":0,"lifted":false,"resumed":0,"endpoints":{}}');
CREATE TABLE loopfuse_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT loopfuse_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "loopfuse_version" VALUES('1');
CREATE INDEX loopfuse_incidents_by_session ON loopfuse_incidents (session, id);
CREATE INDEX loopfuse_incidents_by_service ON loopfuse_incidents (service, id);
CREATE INDEX loopfuse_incidents_by_rule ON loopfuse_incidents (rule, id);
CREATE INDEX loopfuse_incidents_by_service_and_rule ON loopfuse_incidents (service, rule, id);
CREATE INDEX ix_loopfuse_stops_written_at ON loopfuse_stops (written_at);
COMMIT;
